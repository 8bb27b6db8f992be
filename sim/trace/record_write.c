// Writes a record as JSON. A field that is zeroed is left out, unless the format requires it.
#include "sim/trace/record_json.h"

static bool is_present(const FieldFormat *field, const void *record) {
    const void *member = (const char *)record + field->offset;
    switch (field->type) {
    case TYPE_TEXT:
    case TYPE_REGION:
        return *(const char *const *)member;
    case TYPE_TEXTS:
        return ((const TextList *)member)->count;
    case TYPE_NUMBER:
        return *(const double *)member != 0;
    case TYPE_CHOICE:
        return *(const unsigned *)member;
    case TYPE_RANKS:
    case TYPE_RANK_LIST:
    case TYPE_RANKS_OR_ALL:
        return ((const RankList *)member)->count || ((const RankList *)member)->all;
    case TYPE_REGIONS:
        return ((const RegionList *)member)->count;
    case TYPE_OBJECT:
        return is_present(field->object->fields, member);
    default: // a flag, or a struct that begins with one
        return *(const bool *)member;
    }
}

static cJSON *peer_json(Peer peer) {
    char relative[16];
    g_snprintf(relative, sizeof relative, "%+d", (int)peer.number);
    return peer.absolute ? cJSON_CreateNumber(peer.number) : cJSON_CreateString(relative);
}

static cJSON *ranks_json(const FieldFormat *field, const RankList *ranks) {
    if (ranks->all)
        return cJSON_CreateString("all");
    return ranks->count == 1 && field->brief ? cJSON_CreateNumber(*ranks->items)
                                             : cJSON_CreateIntArray((const int *)ranks->items, (int)ranks->count);
}

static cJSON *region_json(const RegionRecord *region) {
    g_autoptr(cJSON) json = record_to_json(&REGION_FORMAT, region);
    return json->child->next ? g_steal_pointer(&json) : cJSON_CreateString(region->buf);
}

static cJSON *regions_json(const RegionList *regions) {
    cJSON *list = cJSON_CreateArray();
    for (uint32_t i = 0; i < regions->count; i++)
        cJSON_AddItemToArray(list, region_json(&regions->items[i]));
    return list;
}

static cJSON *field_json(const FieldFormat *field, const void *member) {
    switch (field->type) {
    case TYPE_TEXT:
        return cJSON_CreateString(*(const char *const *)member);
    case TYPE_TEXTS:
        return cJSON_CreateStringArray(((const TextList *)member)->items, (int)((const TextList *)member)->count);
    case TYPE_NUMBER:
        return cJSON_CreateNumber(*(const double *)member);
    case TYPE_OPTIONAL_NUMBER:
        return cJSON_CreateNumber(((const OptionalNumber *)member)->value);
    case TYPE_FLAG:
    case TYPE_NEGATED_FLAG:
        return cJSON_CreateBool(field->type == TYPE_FLAG);
    case TYPE_FLAG_WITH_REASON:
        return ((const FlagWithReason *)member)->because ? cJSON_CreateString(((const FlagWithReason *)member)->because)
                                                         : cJSON_CreateTrue();
    case TYPE_CHOICE:
        return cJSON_CreateStringReference(field->choices[*(const unsigned *)member]);
    case TYPE_PEER:
        return peer_json(((const OptionalPeer *)member)->value);
    case TYPE_REGION:
        return region_json(member);
    case TYPE_REGIONS:
        return regions_json(member);
    case TYPE_OBJECT:
        return record_to_json(field->object, member);
    default:
        return ranks_json(field, member);
    }
}

cJSON *record_to_json(const ObjectFormat *format, const void *record) {
    unsigned kind = format->kinds ? *(const unsigned *)((const char *)record + format->fields->offset) : 0;
    Grammar own = format->kinds ? format->kinds[kind] : (Grammar){0};
    FieldSet written = 0, excluded = 0;
    for (size_t i = 0; i < format->field_count; i++)
        if ((format->grammar.optional | own.optional) >> i & 1)
            written |= (FieldSet)is_present(&format->fields[i], record) << i;
    written |= format->grammar.required | own.required;
    written |= format == &OP_FORMAT ? op_required_fields(kind, written, &excluded) : 0;
    cJSON *json = cJSON_CreateObject();
    for (const FieldFormat *field = format->fields; written; field++, written >>= 1)
        if (written & 1)
            cJSON_AddItemToObjectCS(json, field->name, field_json(field, (const char *)record + field->offset));
    return json;
}
