// The program's exit statuses.
#pragma once

typedef enum { STATUS_FINE, STATUS_FAULTY, STATUS_BAD_INPUT, STATUS_UNKNOWN } Status;
