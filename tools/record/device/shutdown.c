// A server's workers are killed if they are slow to exit, which says nothing against what they have logged.
#include "session.h"

// For a process that has been told to stop, and has done all its work.
API void skew_python_finish(void) {
    LOCKED;
    session_fact("\"exit\",\"status\":0");
}
