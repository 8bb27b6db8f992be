#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for fopencookie
#include "sim/sweep/digest.h"

#include "models/fabric/simgrid.h"

static ssize_t absorb(void *sum, const char *bytes, size_t length) {
    g_checksum_update(sum, (const guchar *)bytes, (gssize)length);
    return (ssize_t)length;
}

Digest digest_begin(void) {
    GChecksum *sum = g_checksum_new(G_CHECKSUM_SHA256);
    FILE *in = fopencookie(sum, "w", (cookie_io_functions_t){.write = absorb});
    if (!in)
        g_error("out of memory while making a key");
    return (Digest){in, sum};
}

char *digest_end(Digest digest) {
    fclose(digest.in);
    char *text = g_strdup(g_checksum_get_string(digest.sum));
    g_checksum_free(digest.sum);
    return text;
}

char *digest_of_build(GError **error) {
    const SimGridCalls *simgrid = simgrid_calls(error);
    if (!simgrid)
        return NULL;
    static const char path[] = "/proc/self/exe";
    g_autoptr(GMappedFile) program = g_mapped_file_new(path, false, NULL);
    if (!program) {
        fail_at(error, path, 0, "cannot read the program, to tell its results from another build's; leave out --out");
        return NULL;
    }
    Digest digest = digest_begin();
    fwrite(g_mapped_file_get_contents(program), 1, g_mapped_file_get_length(program), digest.in);
    int major = 0, minor = 0, patch = 0;
    simgrid->version(&major, &minor, &patch);
    fprintf(digest.in, "%d.%d.%d", major, minor, patch);
    return digest_end(digest);
}
