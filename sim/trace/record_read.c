// Reads a record from JSON, and refuses what breaks the format.
#include "sim/base/text.h"
#include "sim/trace/record_json.h"

#include <math.h>
#include <string.h>

static bool reject(const FieldFormat *field, const cJSON *value, const char *wanted, GError **error) {
    bool overflowed = cJSON_IsNumber(value) && !isfinite(value->valuedouble);
    g_autofree char *found = json_print(value, false);
    return fail(error, "`%s` is %.60s; make it %s", field->name, overflowed ? "too large" : found, wanted);
}

static bool read_number(const FieldFormat *field, const cJSON *value, double *number, GError **error) {
    *number = value->valuedouble;
    if (cJSON_IsNumber(value) && *number >= field->least && *number <= field->most &&
        (!field->whole || *number == floor(*number)))
        return true;
    g_autofree char *wanted =
        !field->whole ? g_strdup_printf("a number from %g to %g", field->least, field->most)
        : field->least < 0
            ? g_strdup_printf("a whole number within %s of 0", text_count((uint64_t)field->most).text)
            : g_strdup_printf("a whole number from %g to the limit of %s%s", field->least,
                              text_count((uint64_t)field->most).text, cJSON_IsString(value) ? ", without quotes" : "");
    return reject(field, value, wanted, error);
}

static bool read_rank(const FieldFormat *field, const cJSON *value, uint32_t *rank, GError **error) {
    double number = 0;
    bool valid = read_number(&(FieldFormat){field->name, .whole = true, .most = MAX_RANKS - 1}, value, &number, error);
    *rank = valid ? (uint32_t)number : 0;
    return valid;
}

static bool read_peer(const FieldFormat *field, const cJSON *value, OptionalPeer *peer, GError **error) {
    if (cJSON_IsNumber(value) && value->valuedouble >= 0) {
        uint32_t rank = 0;
        bool valid = read_rank(field, value, &rank, error);
        *peer = absolute_peer(rank);
        return valid;
    }
    const char *text = cJSON_IsString(value) ? value->valuestring : "";
    gint64 step = 0;
    if ((*text != '+' && *text != '-') || !g_ascii_string_to_signed(text, 10, -(1 << 29), 1 << 29, &step, NULL))
        return reject(field, value, "a number such as 3, or a relative one in quotes such as \"+1\" or \"-1\"", error);
    *peer = relative_peer((int32_t)step);
    return true;
}

// Nearly all names differ in their first two letters, which saves a call.
static bool is_named(const char *known, const char *name) {
    return known[0] == name[0] && (!*name || (known[1] == name[1] && (!name[1] || strcmp(known + 2, name + 2) == 0)));
}

static bool read_choice(const FieldFormat *field, const cJSON *value, unsigned *choice, GError **error) {
    if (!cJSON_IsString(value))
        return reject(field, value, "a string, in double quotes", error);
    const char *text = value->valuestring;
    unsigned first = !*field->choices[0];
    for (*choice = first; *choice < field->choice_count; ++*choice)
        if (is_named(field->choices[*choice], text))
            return true;
    g_autofree char *cure = text_suggest(text, field->choices + first, field->choice_count - first);
    return fail(error, "unknown %s `%.80s`; %s", field->name, text, cure);
}

// Makes room for the items of a list. A value that is no list counts as a list of itself. Sets `first` to the first.
static void *new_list(const cJSON *value, size_t item_bytes, const cJSON **first, uint32_t *count, GPtrArray *lists) {
    *first = cJSON_IsArray(value) ? value->child : value;
    *count = cJSON_IsArray(value) ? (uint32_t)cJSON_GetArraySize(value) : 1;
    g_ptr_array_add(lists, g_malloc_n(*count, item_bytes));
    return lists->pdata[lists->len - 1];
}

static bool read_texts(const FieldFormat *field, const cJSON *value, TextList *list, GPtrArray *lists, GError **error) {
    const cJSON *item = NULL;
    const char **texts = new_list(value, sizeof *texts, &item, &list->count, lists);
    list->items = texts;
    for (uint32_t i = 0; i < list->count; i++, item = item->next)
        if (!(texts[i] = cJSON_GetStringValue(item)))
            return reject(field, value, "a string, or a list of strings", error);
    return true;
}

static bool read_ranks(const FieldFormat *field, const cJSON *value, RankList *list, GPtrArray *lists, GError **error) {
    if (field->type == TYPE_RANKS_OR_ALL && g_strcmp0(cJSON_GetStringValue(value), "all") == 0)
        return list->all = true;
    if (field->type == TYPE_RANK_LIST && !cJSON_IsArray(value))
        return reject(field, value, "a list of GPUs, such as [0,1]", error);
    const cJSON *item = NULL;
    uint32_t *ranks = new_list(value, sizeof *ranks, &item, &list->count, lists);
    list->items = ranks;
    for (uint32_t i = 0; i < list->count; i++, item = item->next)
        if (!read_rank(field, item, &ranks[i], error))
            return false;
    return list->count || reject(field, value, "a list of one rank or more", error);
}

static bool read_object(const FieldFormat *field, const ObjectFormat *format, const cJSON *value, void *record,
                        GPtrArray *lists, GError **error) {
    if (cJSON_IsObject(value))
        return record_from_json(format, value, record, lists, error);
    g_autofree char *wanted =
        g_strconcat(format == &REGION_FORMAT ? "a buffer's name, or a region such as " : "an object, such as ",
                    format->example, NULL);
    return reject(field, value, wanted, error);
}

static bool read_region(const FieldFormat *field, const cJSON *value, RegionRecord *region, GPtrArray *lists,
                        GError **error) {
    *region = (RegionRecord){.buf = cJSON_GetStringValue(value)};
    return region->buf || read_object(field, &REGION_FORMAT, value, region, lists, error);
}

static bool read_regions(const FieldFormat *field, const cJSON *value, RegionList *list, GPtrArray *lists,
                         GError **error) {
    if (!cJSON_IsArray(value))
        return reject(field, value, "a list of regions, such as [\"x\"]", error);
    const cJSON *item = NULL;
    RegionRecord *regions = new_list(value, sizeof *regions, &item, &list->count, lists);
    list->items = regions;
    for (uint32_t i = 0; i < list->count; i++, item = item->next)
        if (!read_region(field, item, &regions[i], lists, error))
            return false;
    return true;
}

static bool read_flag(const FieldFormat *field, const cJSON *value, bool *flag, GError **error) {
    *flag = field->type == TYPE_NEGATED_FLAG ? cJSON_IsFalse(value) : cJSON_IsTrue(value);
    return cJSON_IsBool(value) || reject(field, value, "true or false, without quotes", error);
}

static bool read_field(const FieldFormat *field, const cJSON *value, void *member, GPtrArray *lists, GError **error) {
    switch (field->type) {
    case TYPE_TEXT:
        return (*(const char **)member = cJSON_GetStringValue(value)) ||
               reject(field, value, "a string, in double quotes", error);
    case TYPE_TEXTS:
        return read_texts(field, value, member, lists, error);
    case TYPE_NUMBER:
        return read_number(field, value, member, error);
    case TYPE_OPTIONAL_NUMBER:
        return ((OptionalNumber *)member)->given = read_number(field, value, &((OptionalNumber *)member)->value, error);
    case TYPE_FLAG_WITH_REASON:
        *(FlagWithReason *)member = (FlagWithReason){true, cJSON_GetStringValue(value)};
        return cJSON_IsString(value) || read_flag(field, value, &((FlagWithReason *)member)->set, error);
    case TYPE_FLAG:
    case TYPE_NEGATED_FLAG:
        return read_flag(field, value, member, error);
    case TYPE_CHOICE:
        return read_choice(field, value, member, error);
    case TYPE_PEER:
        return read_peer(field, value, member, error);
    case TYPE_REGION:
        return read_region(field, value, member, lists, error);
    case TYPE_REGIONS:
        return read_regions(field, value, member, lists, error);
    case TYPE_OBJECT:
        return read_object(field, field->object, value, member, lists, error);
    default:
        return read_ranks(field, value, member, lists, error);
    }
}

static const char *first_name(const ObjectFormat *format, FieldSet set) {
    size_t index = 0;
    while (!(set >> index & 1))
        index++;
    return format->fields[index].name;
}

static bool reject_member(const ObjectFormat *format, const char *name, const char *what, FieldSet allowed,
                          GError **error) {
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < format->field_count; i++)
        if (allowed >> i & 1)
            g_ptr_array_add(names, (char *)format->fields[i].name);
    g_autofree char *cure = text_suggest(name, (const char *const *)names->pdata, names->len);
    return fail(error, "%s has no field `%.80s`; %s", what, name, cure);
}

// Returns the count of fields for a name that is none of them.
static size_t find_field(const ObjectFormat *format, const char *name) {
    const FieldFormat *fields = format->fields;
    size_t index = 0;
    while (index < format->field_count && !is_named(fields[index].name, name))
        index++;
    return index;
}

bool record_read_member(const ObjectFormat *format, const cJSON *member, void *record, GPtrArray *lists,
                        GError **error) {
    size_t index = find_field(format, member->string);
    return index == format->field_count ||
           read_field(&format->fields[index], member, (char *)record + format->fields[index].offset, lists, error);
}

bool record_from_json(const ObjectFormat *format, const cJSON *json, void *record, GPtrArray *lists, GError **error) {
    const FieldFormat *fields = format->fields;
    const char *what = format->what;
    FieldSet required = format->grammar.required, allowed = required | format->grammar.optional, present = 0;
    unsigned kind = 0;
    if (format->kinds) {
        const cJSON *choice = cJSON_GetObjectItemCaseSensitive(json, fields->name);
        if (!choice)
            return fail(error, "%s has no `%s`; add one, as in %s", what, fields->name, format->example);
        if (!read_choice(fields, choice, &kind, error))
            return false;
        what = fields->choices[kind];
        required |= format->kinds[kind].required;
        allowed |= required | format->kinds[kind].optional;
    }
    for (const cJSON *member = json->child; member; member = member->next) {
        const char *name = member->string;
        size_t index = find_field(format, name);
        if (!(allowed >> index & 1) && g_str_has_prefix(name, "x_"))
            continue;
        if (!(allowed >> index & 1))
            return reject_member(format, name, what, allowed, error);
        if (present >> index & 1)
            return fail(error, "`%s` is given twice; merge the two, or remove one", name);
        present |= (FieldSet)1 << index;
        if (!read_field(&fields[index], member, (char *)record + fields[index].offset, lists, error))
            return false;
    }
    FieldSet excluded = 0;
    required |= format == &OP_FORMAT ? op_required_fields(kind, present, &excluded) : 0;
    if (required & ~present)
        return fail(error, "%s needs the field `%s`; add it", what, first_name(format, required & ~present));
    return !(present & excluded) ||
           fail(error, "`%s` is for a %s with no buffers; remove it, and give each region its `bytes`",
                first_name(format, present & excluded), what);
}

static bool check_number(const FieldFormat *field, double number, GError **error) {
    return read_number(field, &(cJSON){.type = cJSON_Number, .valuedouble = number}, &number, error);
}

bool record_check(const ObjectFormat *format, const void *record, GError **error) {
    bool valid = true;
    for (const FieldFormat *field = format->fields; valid && field < format->fields + format->field_count; field++) {
        const void *member = (const char *)record + field->offset;
        const RegionList *regions = member;
        if (field->type == TYPE_NUMBER && *(const double *)member != 0)
            valid = check_number(field, *(const double *)member, error);
        else if (field->type == TYPE_OPTIONAL_NUMBER && ((const OptionalNumber *)member)->given)
            valid = check_number(field, ((const OptionalNumber *)member)->value, error);
        else if (field->type == TYPE_REGION || field->type == TYPE_OBJECT)
            valid = record_check(field->object ? field->object : &REGION_FORMAT, member, error);
        for (uint32_t i = 0; valid && field->type == TYPE_REGIONS && i < regions->count; i++)
            valid = record_check(&REGION_FORMAT, &regions->items[i], error);
    }
    return valid;
}
