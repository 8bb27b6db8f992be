// What `skew record` and the virtual device agree on. Each process that uses the device appends JSON lines to a file
// N.log of its own, where N counts from 1.
//
// A line with `thread`, which is a trace thread of the process, is a call. It has the fields of its trace op, except
// that:
//   - `stream`, `buf`, `event`, `graph` and `comm` are ids, and stream 0 is the legacy stream of `gpu`;
//   - `peer` and `root` of an NCCL op are ranks of the communicator;
//   - a region always has `offset` and `bytes`, which bound a guess too, and may have `as`, a name for those bytes;
//   - a kernel that may touch anything has `unanalysed`;
//   - `from_stack`, a stack's id, may stand for `at`;
//   - a `barrier` has `ranks` and `flag`, and a word is `buf` and `offset` in place of `flag`;
//   - a `write_value` may be `by` a "stream" operation, a "copy" of just that word, an "overwrite" of more, or a
//     kernel with a "narrow fence"; and a `wait_value` of a word that is written by the "host too";
//   - `after` (`of`, `position`) says that the trace thread follows that many calls of another, which
//     with `process` is in the log of that number.
// Other lines are facts: process (`version`), trace thread (`trace_thread`, `rank`, `name`), buffer (`buf`, `gpu`,
// `bytes`, `space`), name (`buf` or `stream`, `name`, and a stream's `at`), stream (`stream`, `gpu`, `blocking`,
// `priority`), member
// (`comm`, `size`, `index`, `gpu`), stack (`stack`, `frames` of `file` and `offset`), shared, rendezvous, gap,
// open_gap and close_gap (`text`), assume (`text`) and exit (`status`). roster.h has those of a launch's nodes and of a
// virtual world.
#pragma once

#define RECORD_LOG_VERSION 1
#define RECORD_MAX_GPUS 1024
#define RECORD_MAX_TRACE_THREADS 512

// The `as` of a kernel's access to a flag whose `write_value` or `wait_value` follows.
#define RECORD_FLAG_NAME "flag"

#define RECORD_FOLDER_VARIABLE "SKEW_RECORD_FOLDER"
#define RECORD_SEED_VARIABLE "SKEW_RECORD_SEED"
#define RECORD_WORLD_VARIABLE "SKEW_RECORD_WORLD"
// A file to which Python adds the paths of its modules, for a sweep to tell when a recording is stale.
#define RECORD_MODULES_VARIABLE "SKEW_RECORD_MODULES"
#define RECORD_GPUS_VARIABLE "SKEW_RECORD_GPUS"
#define RECORD_ANNOTATIONS_VARIABLE "SKEW_RECORD_ANNOTATIONS"
