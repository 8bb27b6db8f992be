// A result stands for the causes with one key on the same two lines of the user's source, in however many traces,
// iterations and buffers. Its fingerprint is the key's hash and its number among the results with that key, so no line
// is in it.
#include "sim/gate/sarif.h"

#include "sim/base/hash.h"
#include "sim/base/json.h"
#include "sim/base/text.h"
#include "sim/check/causes.h"

#include <string.h>

// GitHub refuses a run with more results. Warnings get a share of their own, so that they crowd out no fault.
enum { MOST_RESULTS = 25000, MOST_WARNINGS = 5000, FINGERPRINT_DIGITS = 16 };

static const char ROOT[] = "%SRCROOT%";

static const struct {
    const char *title, *meaning, *cure;
} RULES[FINDING_KIND_COUNT] = {
    [FINDING_CAPTURE] = {"Invalid graph capture", "The program breaks a rule of CUDA's stream capture.",
                         "Join every captured stream back before the capture ends, and do not synchronise during it."},
    [FINDING_MISMATCH] = {"Mismatched NCCL ops", "Partners differ in op, size, data type, root or tag.",
                          "Make every member issue the same ops on a communicator, in the same order."},
    [FINDING_DEADLOCK] = {"Deadlock",
                          "Some timing never finishes: ops wait in a cycle, or for a partner who never comes.",
                          "Break the cycle, or add the partner's op."},
    [FINDING_RACE] = {"Data race", "Two ops touch the same bytes, at least one writes, and nothing orders them.",
                      "Make the later op wait for the earlier. `skew fix` finds the cheapest wait."},
    [FINDING_USE_AFTER_FREE] = {"Use after free", "An access is not ordered before its buffer's free.",
                                "Make the free wait for the access, with an event or record_stream."},
    [FINDING_USE_BEFORE_ALLOC] = {"Use before allocation",
                                  "An access is not ordered after its buffer's stream-ordered allocation.",
                                  "Make the access wait for the stream that allocates."},
    [WARNING_COMM_ORDER] = {"Communicators in opposite orders",
                            "Two GPUs use two communicators in opposite orders, which NCCL may hang on.",
                            "Use them in one order on every GPU."},
    [WARNING_UNGROUPED_NCCL] = {"NCCL ops outside a group", "One thread drives several GPUs' NCCL ops without a group.",
                                "Put the calls in one group."},
    [WARNING_AMBIGUOUS_RECORD] = {"Ambiguous event record",
                                  "Another rank's record may be issued either side of the wait for it.",
                                  "Order the two host calls, as with a barrier."},
    [WARNING_NEVER_RECORDED] = {"Event never recorded",
                                "A wait is for an event that has no record, and so does nothing.",
                                "Record the event before the wait."},
    [WARNING_OVERLAP] = {"Overlapping buffers", "An op's source and destination overlap in a way that is not allowed.",
                         "Use separate buffers, or one of NCCL's in-place forms."},
    [WARNING_COPY_SIZES] = {"Copy of unequal sizes", "A copy's source and destination differ in size.",
                            "Give both the same size."},
    [WARNING_DEFAULT_IN_CAPTURE] = {"Default stream during capture",
                                    "The default stream is used while a graph is captured.",
                                    "Move that work to a stream of its own."},
    [WARNING_INCOMPLETE] = {"Incomplete trace",
                            "Accesses or waits are missing from the trace, so it cannot be shown free of races.",
                            "Check a complete trace from `skew record`."},
    [WARNING_UNEXPLORED] = {"Interleavings not all checked",
                            "Flag ops or host threads have interleavings that the check did not cover.",
                            "Check it with fewer ranks or iterations."},
    [WARNING_UNSAFE_FREE] = {"Unsafe free",
                             "A caching allocator could have handed out a block that another stream may still use.",
                             "Call record_stream on the tensor, or wait for that stream before the free."},
    [WARNING_THREAD_ORDER] = {"Threads share a communicator", "Two threads use one communicator in no fixed order.",
                              "Give each thread a communicator of its own."},
};

struct Sarif {
    cJSON *results;
    GHashTable *by_lines; // a key and its two lines, to the result's `occurrenceCount`
    GHashTable *per_key;  // a key, to how many results have it
    uint32_t counts[2];   // of warnings and of errors, with those left out
    GPtrArray *failures;  // char *
};

typedef struct {
    char *uri;
    uint32_t line;
    bool relative;
} Location;

static void location_clear(Location *location) {
    g_free(location->uri);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Location, location_clear)

Sarif *sarif_new(void) {
    Sarif *sarif = g_new0(Sarif, 1);
    sarif->results = cJSON_CreateArray();
    sarif->by_lines = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    sarif->per_key = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    sarif->failures = g_ptr_array_new_with_free_func(g_free);
    return sarif;
}

void sarif_free(Sarif *sarif) {
    if (!sarif)
        return;
    cJSON_Delete(sarif->results);
    g_hash_table_unref(sarif->by_lines);
    g_hash_table_unref(sarif->per_key);
    g_ptr_array_unref(sarif->failures);
    g_free(sarif);
}

static Location relative(const char *path, uint32_t line) {
    return (Location){g_uri_escape_string(path, "/", false), MAX(line, 1), true};
}

static Location in_trace(const Checked *checked, const Op *op) {
    const Program *program = checked->check->plan->program;
    uint32_t line = op && !program->imported ? op->line : 1;
    g_autofree char *path = repository_path(checked->repository, checked->path),
                    *whole = g_canonicalize_filename(checked->path, NULL);
    if (!g_file_test(checked->path, G_FILE_TEST_EXISTS))
        return relative(program->file, line);
    return path ? relative(path, line) : (Location){g_filename_to_uri(whole, NULL, NULL), line, false};
}

static bool has_source(const Checked *checked, const Op *op) {
    const Frame *frame = identity_frame(checked, op);
    return frame && frame->inside;
}

static Location location_of(const Checked *checked, const Op *op) {
    const Frame *frame = identity_frame(checked, op);
    return frame && frame->inside ? relative(frame->file, frame->line) : in_trace(checked, op);
}

// Brackets and braces would be read as links and as placeholders.
static void append_escaped(GString *out, const char *text) {
    for (; *text; text++) {
        if (strchr("[]{}", *text))
            g_string_append_c(out, strchr("{}", *text) ? *text : '\\');
        g_string_append_c(out, *text);
    }
}

static void add_text(cJSON *object, const char *key, const char *text) {
    cJSON_AddStringToObject(cJSON_AddObjectToObject(object, key), "text", text);
}

static void add_message(cJSON *object, const char *text) {
    g_autoptr(GString) escaped = g_string_new(NULL);
    append_escaped(escaped, text);
    add_text(object, "message", escaped->str);
}

static cJSON *add_location(cJSON *list, const Location *location) {
    cJSON *json = json_append_object(list), *physical = cJSON_AddObjectToObject(json, "physicalLocation");
    cJSON *artifact = cJSON_AddObjectToObject(physical, "artifactLocation");
    cJSON_AddStringToObject(artifact, "uri", location->uri);
    if (location->relative)
        cJSON_AddStringToObject(artifact, "uriBaseId", ROOT);
    json_add_integer(cJSON_AddObjectToObject(physical, "region"), "startLine", location->line);
    return json;
}

// GitHub shows a related location only where the message links to it.
static void add_related(cJSON *related, GString *message, const Location *location, const char *title,
                        const char *label) {
    cJSON *json = add_location(related, location);
    int id = cJSON_GetArraySize(related);
    json_add_integer(json, "id", (uint64_t)id);
    add_message(json, label);
    g_string_append_printf(message, "\n%s [", title);
    append_escaped(message, label);
    g_string_append_printf(message, "](%d).", id);
}

static void add_story(cJSON *result, const Checked *checked, const Reported *reported, const Op *primary,
                      const Op *other) {
    const Program *program = checked->check->plan->program;
    g_autoptr(GString) message = g_string_new(NULL);
    g_string_printf(message, "%s: ", reported->shown.kind);
    append_escaped(message, reported->shown.message);
    cJSON *related = cJSON_AddArrayToObject(result, "relatedLocations");
    if (other) {
        g_auto(Location) location = location_of(checked, other);
        add_related(related, message, &location, "The other op is", program_label(program, other));
    }
    if (has_source(checked, primary)) {
        g_auto(Location) location = in_trace(checked, primary);
        add_related(related, message, &location, "The trace is", program->shown_file);
    }
    add_text(result, "message", message->str);
}

static void add_fingerprint(Sarif *sarif, cJSON *result, const char *key) {
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(sarif->per_key, key)) + 1;
    g_hash_table_insert(sarif->per_key, g_strdup(key), GUINT_TO_POINTER(number));
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1),
                    *fingerprint = g_strdup_printf("%.*s:%u", FINGERPRINT_DIGITS, hash, number);
    // The one entry that GitHub matches alerts by. Its own would merge the faults that share a line.
    cJSON_AddStringToObject(cJSON_AddObjectToObject(result, "partialFingerprints"), "primaryLocationLineHash",
                            fingerprint);
}

static uint32_t most_of(bool firm) {
    return firm ? MOST_RESULTS - MOST_WARNINGS : MOST_WARNINGS;
}

// A result is on the later op, where the wait belongs, unless only the earlier has a line in the repository.
static void add_result(Sarif *sarif, const Checked *checked, const Reported *reported, uint32_t count, bool firm) {
    const Op *first = reported->finding->first.op, *second = reported->finding->second.op;
    bool on_second = second && (has_source(checked, second) || !has_source(checked, first));
    const Op *primary = on_second ? second : first, *other = on_second ? first : second;
    g_auto(Location) here = location_of(checked, primary), there = location_of(checked, other ? other : primary);
    g_autofree char *key = identity_key_of(checked, reported),
                    *lines =
                        g_strdup_printf("%d %s %s:%u %s:%u", firm, key, here.uri, here.line, there.uri, there.line);
    cJSON *occurrences = g_hash_table_lookup(sarif->by_lines, lines);
    if (occurrences)
        cJSON_SetNumberHelper(occurrences, occurrences->valuedouble + count);
    if (occurrences || sarif->counts[firm]++ >= most_of(firm))
        return;
    cJSON *result = json_append_object(sarif->results);
    cJSON_AddStringToObject(result, "ruleId", reported->shown.kind);
    json_add_integer(result, "ruleIndex", reported->finding->kind);
    cJSON_AddStringToObject(result, "level", firm ? "error" : "warning");
    add_location(cJSON_AddArrayToObject(result, "locations"), &here);
    add_story(result, checked, reported, primary, other);
    add_fingerprint(sarif, result, key);
    g_hash_table_insert(sarif->by_lines, g_steal_pointer(&lines),
                        cJSON_AddNumberToObject(result, "occurrenceCount", count));
}

void sarif_add_check(Sarif *sarif, const Checked *checked) {
    const SkewCheck *check = checked->check;
    for (int firm = 1; firm >= 0; firm--) {
        const GArray *findings = firm ? check->findings : check->warnings;
        g_auto(Causes) causes = causes_find(check, findings);
        for (uint32_t i = 0; i < causes.all->len; i++)
            if (causes_at(&causes, i)->cured_with == NO_FINDING)
                add_result(sarif, checked, &g_array_index(findings, Reported, causes_at(&causes, i)->leader),
                           causes_at(&causes, i)->findings, firm);
    }
}

void sarif_add_failure(Sarif *sarif, const char *message) {
    g_ptr_array_add(sarif->failures, g_strdup(message));
}

static void add_tool(cJSON *run) {
    cJSON *driver = cJSON_AddObjectToObject(cJSON_AddObjectToObject(run, "tool"), "driver");
    cJSON_AddStringToObject(driver, "name", "skew");
    cJSON_AddStringToObject(driver, "semanticVersion", SKEW_VERSION);
    cJSON *rules = cJSON_AddArrayToObject(driver, "rules");
    for (FindingKind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        cJSON *rule = json_append_object(rules);
        cJSON_AddStringToObject(rule, "id", FINDING_NAMES[kind]);
        add_text(rule, "shortDescription", RULES[kind].title);
        add_text(rule, "fullDescription", RULES[kind].meaning);
        add_text(rule, "help", RULES[kind].cure);
        cJSON_AddStringToObject(cJSON_AddObjectToObject(rule, "defaultConfiguration"), "level",
                                kind_is_fault(kind) ? "error" : "warning");
    }
}

static void add_notification(cJSON *list, const char *level, const char *text) {
    cJSON *notification = json_append_object(list);
    cJSON_AddStringToObject(notification, "level", level);
    add_message(notification, text);
}

static void add_invocation(cJSON *run, const Sarif *sarif, const GPtrArray *warnings) {
    cJSON *invocation = json_append_object(cJSON_AddArrayToObject(run, "invocations"));
    cJSON_AddBoolToObject(invocation, "executionSuccessful", !sarif->failures->len);
    cJSON *list = cJSON_AddArrayToObject(invocation, "toolExecutionNotifications");
    for (uint32_t i = 0; i < sarif->failures->len; i++)
        add_notification(list, "error", sarif->failures->pdata[i]);
    for (uint32_t i = 0; i < warnings->len; i++)
        add_notification(list, "warning", warnings->pdata[i]);
    if (sarif->counts[false] > most_of(false) || sarif->counts[true] > most_of(true))
        add_notification(list, "warning", "There are more results than code scanning takes; --json lists them all.");
}

void sarif_write(const Sarif *sarif, const GPtrArray *warnings, FILE *out) {
    g_autoptr(cJSON) log = cJSON_CreateObject();
    cJSON_AddStringToObject(log, "$schema", "https://json.schemastore.org/sarif-2.1.0.json");
    cJSON_AddStringToObject(log, "version", "2.1.0");
    cJSON *run = json_append_object(cJSON_AddArrayToObject(log, "runs"));
    add_tool(run);
    add_invocation(run, sarif, warnings);
    cJSON_AddItemReferenceToObject(run, "results", sarif->results);
    json_write(log, true, out);
}
