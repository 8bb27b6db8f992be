#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for fopencookie
#include "tools/cli/terminal/terminal.h"

#include "tools/cli/terminal/colour.h"
#include "tools/cli/terminal/progress.h"
#include "tools/cli/terminal/signals.h"
#include "tools/cli/terminal/status.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    int descriptor;
    FILE *file;
    bool seen; // what it writes may come up on the terminal, by itself or through a pipe
    bool coloured, within_line;
    int failure; // the errno of the first write that failed; nothing is written after it
    char buffer[1 << 16];
} Stream;

static Stream output, errors;

static void send_all(Stream *stream, const char *bytes, size_t length) {
    for (size_t sent = 0; sent < length && !stream->failure;) {
        ssize_t count = write(stream->descriptor, bytes + sent, length - sent);
        if (count >= 0)
            sent += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){stream->descriptor, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            stream->failure = errno;
    }
}

static void send_coloured(Stream *stream, const char *bytes, size_t length) {
    g_autoptr(GString) coloured = g_string_new(NULL);
    for (const char *line = bytes, *end = bytes + length; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line)), *next = newline ? newline + 1 : end;
        if (stream->within_line)
            g_string_append_len(coloured, line, next - line);
        else
            colour_append(coloured, line, (size_t)(next - line));
        stream->within_line = !newline;
        line = next;
    }
    send_all(stream, coloured->str, coloured->len);
}

static void end_for_failure(void) {
    if (output.failure == EPIPE)
        signals_die_of(SIGPIPE);
    progress_end();
    fprintf(stderr, "skew: cannot write the results: %s; make room, or send them elsewhere\n",
            g_strerror(output.failure));
    _exit(STATUS_BAD_INPUT);
}

static ssize_t pass_on(void *cookie, const char *bytes, size_t length) {
    Stream *stream = cookie;
    if (stream->seen)
        progress_end();
    (stream->coloured ? send_coloured : send_all)(stream, bytes, length);
    if (stream == &output && stream->failure && !temporary_any())
        end_for_failure();
    return (ssize_t)length;
}

static FILE *wrap(Stream *stream, int descriptor) {
    struct stat status;
    stream->descriptor = descriptor;
    stream->seen = isatty(descriptor) ||
                   (fstat(descriptor, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)));
    stream->coloured = colour_is_wanted(descriptor);
    stream->file = fopencookie(stream, "w", (cookie_io_functions_t){.write = pass_on});
    if (!stream->file)
        g_error("out of memory");
    setvbuf(stream->file, stream->buffer, isatty(descriptor) || stream == &errors ? _IOLBF : _IOFBF,
            sizeof stream->buffer);
    return stream->file;
}

static void finish(void) {
    progress_end();
    fflush(errors.file);
    fflush(output.file);
    if (output.failure)
        end_for_failure();
}

void terminal_open(void) {
    setlocale(LC_CTYPE, ""); // for GLib's help text; numbers keep their C form
    // A closed one must fail when it is used, and not lend its number to some file.
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    signals_catch();
    stdout = wrap(&output, STDOUT_FILENO);
    stderr = wrap(&errors, STDERR_FILENO);
    atexit(finish);
}

FILE *terminal_take_output(void) {
    if (stdout != output.file)
        return NULL;
    stdout = errors.file;
    return output.file;
}
