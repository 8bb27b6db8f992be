// A check's result, as text and as JSON.
#include "sim/base/text.h"
#include "sim/check/causes.h"
#include "sim/report/report.h"

#include <string.h>

const char *const VERDICT_NAMES[] = {[SKEW_CLEAN] = "clean", [SKEW_FAULTY] = "faulty", [SKEW_UNKNOWN] = "unknown"};

static void add_text(cJSON *object, const char *key, const char *text) {
    cJSON_AddItemToObject(object, key, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

void report_add_texts(cJSON *object, const char *key, const GPtrArray *texts) {
    cJSON *list = cJSON_AddArrayToObject(object, key);
    for (uint32_t i = 0; i < texts->len; i++)
        cJSON_AddItemToArray(list, cJSON_CreateString(texts->pdata[i]));
}

void report_add_warnings(cJSON *result, const char *kind, const GPtrArray *messages) {
    for (uint32_t i = 0; i < messages->len; i++) {
        cJSON *warning = json_append_object(cJSON_GetObjectItemCaseSensitive(result, "warnings"));
        add_text(warning, "kind", kind);
        add_text(warning, "message", messages->pdata[i]);
    }
}

void report_print_texts(const GPtrArray *texts, const char *prefix, FILE *out) {
    for (uint32_t i = 0; i < texts->len; i++)
        fprintf(out, "%s: %s\n", prefix, (const char *)texts->pdata[i]);
}

static void add_site(cJSON *object, const char *key, const SkewSite *site) {
    if (!site->line)
        return;
    cJSON *json = cJSON_AddObjectToObject(object, key);
    json_add_integer(json, "line", site->line);
    add_text(json, "name", site->name);
    json_add_integer(json, "rank", site->rank);
    add_text(json, "stream", site->stream);
    if (site->at)
        add_text(json, "at", site->at);
}

static void add_edits(cJSON *finding, const GArray *edits) {
    static const char *const places[] = {
        [EDIT_BEFORE] = "before", [EDIT_AFTER] = "after", [EDIT_LOOP_END] = "loop_end", [EDIT_ASSIGN] = "assign"};
    cJSON *list = cJSON_AddArrayToObject(finding, "edits");
    for (uint32_t i = 0; i < edits->len; i++) {
        const SourceEdit *edit = &g_array_index(edits, SourceEdit, i);
        if (!edit_is_writable(edit))
            continue;
        cJSON *json = json_append_object(list);
        add_text(json, "path", edit->path);
        json_add_integer(json, "line", edit->line);
        add_text(json, "place", places[edit->place]);
        add_text(json, "code", edit->code);
        add_text(json, "fallback", edit->fallback);
    }
}

// Each finding has the index of the one that stands for its cause.
static void add_findings(cJSON *list, const SkewCheck *check, const GArray *findings) {
    g_auto(Causes) causes = causes_find(check, findings);
    for (uint32_t i = 0; i < findings->len; i++) {
        const Reported *reported = &g_array_index(findings, Reported, i);
        cJSON *json = json_append_object(list);
        add_text(json, "kind", reported->shown.kind);
        add_text(json, "hazard", reported->shown.hazard);
        add_text(json, "buffer", reported->shown.buffer);
        add_site(json, "first", &reported->shown.first);
        add_site(json, "second", &reported->shown.second);
        add_text(json, "message", reported->shown.message);
        add_text(json, "headline", reported->text->headline);
        char **details = reported->text->details;
        cJSON_AddItemToObject(json, "details",
                              cJSON_CreateStringArray((const char *const *)details, (int)g_strv_length(details)));
        add_text(json, "fix", reported->text->fix);
        const SourceCause *cause = causes_at(&causes, causes.of[i]);
        json_add_integer(json, "cause", cause->leader);
        if (cause->cured_with != NO_FINDING)
            json_add_integer(json, "cured_with", cause->cured_with);
        g_autofree char *rest = cause->leader == i ? cause_describe_rest(cause) : NULL;
        if (rest)
            add_text(json, "stands_for", rest);
        if (reported->text->edits->len)
            add_edits(json, reported->text->edits);
        if (reported->finding->accepted)
            add_text(json, "reason", reported->finding->accepted);
        if (reported->finding->has_margin)
            cJSON_AddNumberToObject(json, "margin_us", reported->finding->margin_us);
    }
}

void report_trace_json(const Program *program, cJSON *out) {
    json_add_integer(out, "skew_result", RESULT_VERSION);
    add_text(out, "name", program->title ? program_text(program, program->title) : program->shown_file);
    cJSON_AddBoolToObject(out, "complete", program->complete);
    report_add_texts(out, "assumes", program->assumptions);
}

void report_check_json(const SkewCheck *check, cJSON *out) {
    report_trace_json(check->plan->program, out);
    json_add_integer(out, "gpus", check->plan->ranks);
    json_add_integer(out, "ops", check->plan->op_count);
    add_text(out, "verdict", VERDICT_NAMES[check->verdict]);
    add_findings(cJSON_AddArrayToObject(out, "findings"), check, check->findings);
    if (check->accepted)
        add_findings(cJSON_AddArrayToObject(out, "accepted"), check, check->accepted);
    add_findings(cJSON_AddArrayToObject(out, "warnings"), check, check->warnings);
    report_add_warnings(out, "input", check->plan->program->warnings);
}

char *report_margin(const char *system, double us) {
    return us >= 0 ? g_strdup_printf("Hidden on %s by a margin of %s.", system, text_time(us).text)
                   : g_strdup_printf("On %s the later access starts %s before the earlier one ends.", system,
                                     text_time(-us).text);
}

static void print_finding(const Reported *reported, const FindingPrinter *printer, const char *rest, FILE *out) {
    const char *system = printer->system;
    fprintf(out, "%s%s: %s\n", printer->prefix, reported->shown.kind, reported->text->headline);
    for (char **line = reported->text->details; *line; line++)
        fprintf(out, "  %s\n", *line);
    if (system && reported->finding->has_margin) {
        g_autofree char *margin = report_margin(system, reported->finding->margin_us);
        fprintf(out, "  %s\n", margin);
    }
    if (rest)
        fprintf(out, "  %s\n", rest);
    if (reported->text->fix)
        fprintf(out, "  fix: %s\n", reported->text->fix);
}

static void print_omitted(uint32_t count, const char *prefix, FILE *out) {
    if (count > MOST_FINDINGS_PRINTED)
        fprintf(out, "%sand %s more; --json lists them all\n\n", prefix,
                text_count(count - MOST_FINDINGS_PRINTED).text);
}

void report_causes(const SkewCheck *check, const GArray *findings, const FindingPrinter *printer, FILE *out) {
    g_auto(Causes) causes = causes_find(check, findings);
    uint32_t count = 0;
    for (uint32_t i = 0; i < causes.all->len; i++) {
        const SourceCause *cause = causes_at(&causes, i);
        if (cause->cured_with != NO_FINDING || count++ >= MOST_FINDINGS_PRINTED)
            continue;
        g_autofree char *rest = cause_describe_rest(cause);
        print_finding(&g_array_index(findings, Reported, cause->leader), printer, rest, out);
        if (printer->after)
            printer->after(printer->context, cause->leader, out);
        fputc('\n', out);
    }
    print_omitted(count, printer->prefix, out);
}

void report_findings(const SkewCheck *check, const char *system, FILE *out) {
    report_causes(check, check->findings, &(FindingPrinter){"", .system = system}, out);
}

void report_assumptions(const Program *program, FILE *out) {
    report_print_texts(program->assumptions, "  assumes", out);
}

// The headline of each cause, and why it is accepted.
static void print_accepted(const SkewCheck *check, FILE *out) {
    g_auto(Causes) causes = causes_find(check, check->accepted);
    for (uint32_t i = 0; i < MIN(causes.all->len, MOST_FINDINGS_PRINTED); i++) {
        const Reported *reported = &g_array_index(check->accepted, Reported, causes_at(&causes, i)->leader);
        const SkewFinding *shown = &reported->shown;
        g_autofree char *reason = text_printable(reported->finding->accepted);
        fprintf(out, "accepted: %s, lines %u and %u: %s\n  reason: %s\n\n", shown->kind, shown->first.line,
                shown->second.line, reported->text->headline, reason);
    }
    print_omitted(causes.all->len, "accepted: ", out);
}

ShortText report_accepted(size_t races, size_t all) {
    const char *noun = races == all ? "race" : "finding";
    return all ? text_format("; %s %s%s accepted", text_count(all).text, noun, all == 1 ? " was" : "s were")
               : (ShortText){0};
}

size_t report_count_races(const GArray *findings) {
    size_t races = 0;
    for (uint32_t i = 0; i < findings->len; i++)
        races += g_array_index(findings, Reported, i).finding->kind == FINDING_RACE;
    return races;
}

void report_verdict(const SkewCheck *check, FILE *out) {
    const Plan *plan = check->plan;
    g_auto(Causes) causes = causes_find(check, check->findings);
    uint32_t count = causes.all->len, accepted = check->accepted ? check->accepted->len : 0;
    const char *other = accepted ? "other " : "";
    fprintf(out, "%s: ", VERDICT_NAMES[check->verdict]);
    if (check->verdict == SKEW_FAULTY)
        fprintf(out, "%s finding%s", text_count(count).text, count == 1 ? "" : "s");
    else
        fprintf(out,
                check->verdict == SKEW_CLEAN ? "no %sfault under any timing"
                                             : "no %sfault is certain, and none is ruled out,",
                other);
    fprintf(out, " in %s op%s on %s GPU%s%s\n", text_count(plan->op_count).text, plan->op_count == 1 ? "" : "s",
            text_count(plan->ranks).text, plan->ranks == 1 ? "" : "s",
            report_accepted(accepted ? report_count_races(check->accepted) : 0, accepted).text);
    if (findings_gravest(check->all, false) < FINDING_RACE)
        fputs("  Races can be judged only once that is repaired.\n", out);
    report_assumptions(plan->program, out);
}

void skew_check_write(const SkewCheck *check, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON) {
        g_autoptr(cJSON) json = cJSON_CreateObject();
        report_check_json(check, json);
        json_write(json, true, out);
        return;
    }
    if (check->accepted)
        print_accepted(check, out);
    report_findings(check, NULL, out);
    report_verdict(check, out);
}

void skew_check_write_warnings(const SkewCheck *check, FILE *out) {
    program_write_warnings(check->plan->program, out);
    report_causes(check, check->warnings, &(FindingPrinter){.prefix = "warning: "}, out);
}
