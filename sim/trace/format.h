// The trace format as tables: the fields of each kind of JSON object, their types and limits, and where each lies in
// its struct of record.h. record_json.h reads, checks and writes records by these tables alone.
#pragma once

#include "sim/trace/record.h"

typedef enum {
    TYPE_TEXT,             // const char *
    TYPE_TEXTS,            // TextList: a string, or a list of them
    TYPE_NUMBER,           // double
    TYPE_OPTIONAL_NUMBER,  // OptionalNumber
    TYPE_FLAG,             // bool
    TYPE_NEGATED_FLAG,     // bool, which is set where the field is false
    TYPE_FLAG_WITH_REASON, // FlagWithReason: true, false or a string
    TYPE_CHOICE,           // an enum
    TYPE_PEER,             // OptionalPeer
    TYPE_RANKS,            // RankList: a rank, or a list of them
    TYPE_RANK_LIST,        // RankList: a list
    TYPE_RANKS_OR_ALL,     // RankList: as TYPE_RANKS, or "all"
    TYPE_REGION,           // RegionRecord: a buffer's name, or an object
    TYPE_REGIONS,          // RegionList
    TYPE_OBJECT,           // a struct, which is left out where its first field is
} FieldType;

typedef struct ObjectFormat ObjectFormat;

typedef struct {
    const char *name;
    FieldType type;
    bool brief; // a list of one rank is written as a number
    bool whole; // these three are for numbers
    double least, most;
    size_t offset;
    const char *const *choices; // by the enum's value; an empty one cannot be chosen
    size_t choice_count;
    const ObjectFormat *object;
} FieldFormat;

// A bit for each field of an object, by its index.
__extension__ typedef unsigned __int128 FieldSet;

typedef struct {
    FieldSet required, optional;
} Grammar;

struct ObjectFormat {
    const char *what;    // what messages call it, unless it has kinds
    const char *example; // as JSON
    const FieldFormat *fields;
    size_t field_count;
    Grammar grammar;
    const Grammar *kinds; // or NULL: by the choice of the first field, what each kind adds to `grammar`
};

extern const ObjectFormat HEADER_FORMAT, PROFILE_FORMAT, OP_FORMAT, REGION_FORMAT, SHAPE_FORMAT, HOST_CALLS_FORMAT;

// The fields that an op must have, given those that it has. A copy or a memset has its regions, or else its size.
// `excluded` gets the fields that it then cannot have.
FieldSet op_required_fields(OpKind kind, FieldSet present, FieldSet *excluded);
