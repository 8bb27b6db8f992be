#include "sim/sweep/store.h"

#include "sim/base/input.h"
#include "sim/sweep/digest.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { STORE_VERSION = 1, MOST_RESULT_BYTES = 16 << 20 };

bool store_prepare(const char *folder, GError **error) {
    if (g_mkdir_with_parents(folder, 0777) == 0 && access(folder, W_OK | X_OK) == 0)
        return true;
    return fail_at(error, folder, 0, "cannot keep the points here: %s; give --out a folder that you can write to",
                   g_strerror(errno));
}

static char *checksum(const char *key, const cJSON *result) {
    Digest digest = digest_begin();
    fputs(key, digest.in);
    json_write(result, false, digest.in);
    return digest_end(digest);
}

cJSON *store_read(const char *folder, const char *key, GError **error) {
    g_autofree char *path = g_strdup_printf("%s/%s.json", folder, key);
    g_autoptr(Input) input = g_file_test(path, G_FILE_TEST_IS_REGULAR) ? input_open(path, NULL) : NULL;
    g_autofree char *text = input ? input_rest(input, MOST_RESULT_BYTES, NULL) : NULL;
    g_autoptr(cJSON) file = text ? json_parse(text, path, 1, NULL) : NULL;
    double version = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(file, "skew_sweep_point"));
    if (version > STORE_VERSION)
        fail_at(error, path, 0, "this point has format %g, and this skew reads %d; upgrade, or give another --out",
                version, STORE_VERSION);
    g_autoptr(cJSON) result = version == STORE_VERSION ? cJSON_DetachItemFromObjectCaseSensitive(file, "result") : NULL;
    g_autofree char *sum = result ? checksum(key, result) : NULL;
    bool whole = sum && g_strcmp0(sum, cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(file, "sha256"))) == 0;
    return whole ? g_steal_pointer(&result) : NULL;
}

bool store_write(const char *folder, const char *key, const cJSON *result, GError **error) {
    g_autofree char *path = g_strdup_printf("%s/%s.json", folder, key), *sum = checksum(key, result);
    g_autofree char *body = json_print(result, false);
    g_autofree char *text =
        g_strdup_printf("{\"skew_sweep_point\":%d,\"sha256\":\"%s\",\"result\":%s}\n", STORE_VERSION, sum, body);

    g_autoptr(GError) cause = NULL;
    // With no fsync: what a power cut damages fails its checksum, and is made again.
    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
                                    0666, &cause) ||
           fail(error, "%s; check the folder's permissions and free space", cause->message);
}

bool store_claim(const char *folder, const char *key, ClaimWhen when, Claim *claim) {
    claim->path = g_strdup_printf("%s/%s.claim", folder, key);
    claim->file =
        open(claim->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | (when == CLAIM_IF_NEW ? O_EXCL : 0), 0666);
    bool taken = claim->file < 0 && errno == EEXIST;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (claim->file >= 0 && fcntl(claim->file, when == CLAIM_WAIT ? F_SETLKW : F_SETLK, &lock) != 0)
        taken = when != CLAIM_WAIT && (errno == EAGAIN || errno == EACCES);
    if (taken)
        store_release(claim, false);
    return !taken;
}

void store_release(Claim *claim, bool fulfilled) {
    if (fulfilled)
        unlink(claim->path);
    if (claim->file >= 0)
        close(claim->file);
    g_free(claim->path);
}
