/* What a run logs. Python makes the texts once for a plan (runtime/telemetry/runs.py). */
#ifndef OPGRAPH_RUN_LOG_H
#define OPGRAPH_RUN_LOG_H

#include "log.h"
#include "opgraph.h"

/* The values that fill the texts' holes. After these come two for each slot: address and id. */
enum {
  OG_VALUE_STREAM,
  OG_VALUE_RUN,
  OG_VALUE_FIRST_TENSOR, /* the id of this run's first tensor; the others follow */
  /* These change with each event that uses them. */
  OG_VALUE_OTHER_STREAM,
  OG_VALUE_SOURCE_STREAM,
  OG_VALUE_ADDRESS,
  OG_VALUE_BYTES,
  OG_VALUE_FREE_BYTES,
  OG_VALUE_TENSOR,
  OG_VALUE_FIRST_SLOT
};

enum { OG_ACTIVITY_KINDS = 7, OG_PLUGIN_MEMORY = -1 /* as a device's number */ };

typedef struct {
  og_text before, after; /* its tensors' allocations and its launch; the frees */
  og_text first_before;  /* with more about the step */
  og_text reported_launch;
  og_text blame; /* ends the line of something that a plugin did in it */
} og_step_texts;

/* An array of the caller's, or an index check. */
typedef struct {
  og_text allocate, free, upload, download;
} og_slot_texts;

/* A tensor in the arena, for the run that fails between its first step and its last. */
typedef struct {
  og_text free;
  int32_t first, last;
} og_tensor_texts;

typedef struct {
  const og_step_texts *steps;
  const og_slot_texts *slots;
  const og_tensor_texts *tensors;
  int32_t slot_count, tensor_count;
  int32_t device; /* its number, for og_tensor_id_at */
  og_text begin, begin_before_stack;
  og_text succeeded, failed, replay, order, synchronize, memory_change;
} og_plan_texts;

/* One execution's. */
typedef struct {
  const og_plan_texts *texts;
  og_values values;
  og_text stack;   /* ends the first line, or is empty */
  int32_t session; /* that the rest was set for */
  int32_t watches_memory, flushes_each_run;
  int32_t described_in; /* the session that has had `first_before` of every step */
  int32_t begun, ended; /* steps of the run in progress */
  uint64_t free_bytes;
} og_run_log;

/* The first of `count` ids that nothing else has had. */
int64_t og_new_tensor_ids(int64_t count);

/* The tensors that outlive a run, by where they start. An id of 0 is none. */
void og_set_tensor_id(int32_t device, uintptr_t address, int64_t id);
int64_t og_tensor_id_at(int32_t device, uintptr_t address);

/* The start of a line for each og_activity_kind, and the end for a thread that is in no call. */
void og_set_activity_texts(const og_text *starts, const og_text *unblamed);

/* Set how this thread's reports end, outside a step. Returns the previous text. */
const og_text *og_blame_reports(const og_text *blame);

#endif
