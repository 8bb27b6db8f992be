// zlib's own gzread would do, but on a pipe it cannot say how much it has taken in.
#include "sim/base/unzip.h"

#include "sim/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { BUFFER_BYTES = 1 << 15, GZIP_ONLY = 16 + MAX_WBITS };
// Real inputs expand 5 to 30 times. The other two leave room for ten million equal lines.
enum { MOST_EXPANSION = 100, MOST_EXPANDED_BYTES = 1 << 30, MOST_EXPANDED_LINES = 12000000 };

struct Unzip {
    int descriptor;
    bool began, packed, in_member, ended;
    char *fault;
    z_stream stream;          // its input is the unread part of `raw`, packed or not
    uint64_t taken, unpacked; // from the file, and from the stream
    const uint8_t *ready;     // for the caller, in either buffer
    size_t ready_length;
    uint8_t *raw, *plain;
};

Unzip *unzip_open(const char *path, GError **error) {
    int descriptor =
        strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        fail_at(error, path, 0, "cannot open it: %s; check the path and its permissions", g_strerror(errno));
        return NULL;
    }
    return g_memdup2(&(Unzip){descriptor, .raw = g_malloc(BUFFER_BYTES)}, sizeof(Unzip));
}

void unzip_free(Unzip *file) {
    if (!file)
        return;
    if (file->packed)
        inflateEnd(&file->stream);
    close(file->descriptor);
    g_free(file->fault);
    g_free(file->raw);
    g_free(file->plain);
    g_free(file);
}

// Whether `least` raw bytes are there, or can be read.
static bool have_raw(Unzip *file, size_t least) {
    z_stream *stream = &file->stream;
    while (stream->avail_in < least && !file->ended) {
        if (stream->avail_in)
            memmove(file->raw, stream->next_in, stream->avail_in);
        stream->next_in = file->raw;
        ssize_t count = read(file->descriptor, file->raw + stream->avail_in, BUFFER_BYTES - stream->avail_in);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            file->fault = g_strdup_printf("cannot read it: %s; name a readable file", g_strerror(errno));
        file->ended = count <= 0;
        stream->avail_in += (uInt)MAX(count, 0);
        file->taken += (uint64_t)MAX(count, 0);
    }
    return stream->avail_in >= least;
}

static bool member_follows(Unzip *file) {
    return have_raw(file, 2) && !memcmp(file->stream.next_in, "\x1f\x8b", 2);
}

// As gzip does, it ignores what follows the last member. Returns false there, or at a fault.
static bool unpack(Unzip *file) {
    z_stream *stream = &file->stream;
    if (!file->in_member && (!member_follows(file) || inflateReset(stream) != Z_OK))
        return false;
    have_raw(file, 1);
    stream->next_out = file->plain;
    stream->avail_out = BUFFER_BYTES;
    int status = inflate(stream, Z_NO_FLUSH);
    file->in_member = status != Z_STREAM_END;
    file->ready = file->plain;
    file->ready_length = BUFFER_BYTES - stream->avail_out;
    if (status != Z_OK && status != Z_STREAM_END && !file->fault)
        file->fault = g_strdup_printf("the gzip data is %s; copy or compress the file again",
                                      status == Z_BUF_ERROR ? "cut short" : "damaged");
    return true;
}

static bool refill(Unzip *file, uint32_t lines) {
    if (!file->began && (file->packed = member_follows(file))) {
        file->plain = g_malloc(BUFFER_BYTES);
        if (inflateInit2(&file->stream, GZIP_ONLY) != Z_OK)
            g_error("out of memory while unpacking");
    }
    file->began = true;
    if (!file->fault && file->unpacked / MOST_EXPANSION > file->taken &&
        (file->unpacked > MOST_EXPANDED_BYTES || lines > MOST_EXPANDED_LINES))
        file->fault =
            g_strdup_printf("the gzip data expands over %d times, and past the limit of %s or %s lines; if it is meant "
                            "to, unpack it with gunzip first",
                            MOST_EXPANSION, text_bytes(MOST_EXPANDED_BYTES).text, text_count(MOST_EXPANDED_LINES).text);
    if (file->fault || !(file->packed ? unpack(file) : have_raw(file, 1)))
        return false;
    if (!file->packed) {
        file->ready = file->stream.next_in;
        file->ready_length = file->stream.avail_in;
        file->stream.avail_in = 0;
    }
    file->unpacked += file->ready_length;
    return true;
}

size_t unzip_read(Unzip *file, void *to, size_t wanted, uint32_t lines) {
    size_t got = 0;
    while (got < wanted && (file->ready_length || refill(file, lines))) {
        size_t count = MIN(wanted - got, file->ready_length);
        memcpy((char *)to + got, file->ready, count);
        file->ready += count;
        file->ready_length -= count;
        got += count;
    }
    return got;
}

const char *unzip_fault(const Unzip *file) {
    return file->ready_length ? NULL : file->fault;
}

uint64_t unzip_offset(const Unzip *file) {
    return file->unpacked - file->ready_length;
}
