// The name that Python has found for a stream, and the stack where the stream was made. Either may be empty.
#include "streams.h"

#include <inttypes.h>

API void skew_python_name_stream(Handle handle, const char *name, const char *at) {
    LOCKED;
    const Stream *stream = stream_of(handle);
    if (!stream || !stream->place.id)
        return;
    TEXT line = {0};
    text_add(&line, "{\"op\":\"name\",\"stream\":%" PRIu64, stream->place.id);
    text_add_field(&line, "name", name);
    text_add_lines(&line, "at", at);
    text_add(&line, "}\n");
    session_write(&line);
}
