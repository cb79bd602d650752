#include "logging.h"

static const og_text *activity_starts, *unblamed;
static int64_t runs;

static _Thread_local struct {
  og_execution *execution;
  int32_t step;
  bool is_capturing;
  const og_text *blame;
} caller;

static void put(og_run_log *log, const og_text *text) {
  og_log_defer(log->session, text, &log->values, 0);
}

static void put_changed(og_run_log *log, const og_text *text) {
  og_log_defer(log->session, text, &log->values, OG_VALUE_FIRST_SLOT);
}

static void put_both(const og_run_log *log, og_text start, og_text end) {
  og_log_write(log->session, (og_text[]){start, end}, 2, log->values.items);
}

static int64_t *slot_values(const og_run_log *log, int32_t slot) {
  return log->values.items + OG_VALUE_FIRST_SLOT + 2 * slot;
}

/* Whether an array got its id for this run alone, as an og.Tensor does not. */
static bool is_borrowed(const og_run_log *log, int32_t array) {
  return slot_values(log, OG_FIRST_ARRAY_SLOT + array)[1] ==
         log->values.items[OG_VALUE_FIRST_TENSOR] + log->texts->tensor_count + array;
}

bool log_needs_set_up(const og_execution *execution) {
  int32_t session = og_log_session();
  return session && (session != execution->log.session || execution->log.stack.size);
}

void log_run_begin(og_execution *execution) {
  og_run_log *log = &execution->log;
  if (execution->is_logging && !log->begun) return; /* only an empty range has run */
  og_log_run_end(execution, false);
  execution->is_logging = log->session && log->session == og_log_session();
  if (!execution->is_logging) return;
  const og_plan_texts *texts = log->texts;
  int64_t first_id = og_new_tensor_ids(texts->tensor_count + texts->slot_count);
  log->begun = log->ended = 0;
  log->values.items[OG_VALUE_STREAM] = (intptr_t)execution->stream;
  log->values.items[OG_VALUE_RUN] = __atomic_add_fetch(&runs, 1, __ATOMIC_RELAXED);
  log->values.items[OG_VALUE_FIRST_TENSOR] = first_id;
  slot_values(log, OG_ARENA_SLOT)[0] = (int64_t)execution->slots[OG_ARENA_SLOT];
  for (int32_t i = 0; i < texts->slot_count; i++) {
    uintptr_t address = execution->slots[OG_FIRST_ARRAY_SLOT + i];
    int64_t known = og_tensor_id_at(texts->device, address);
    int64_t *values = slot_values(log, OG_FIRST_ARRAY_SLOT + i);
    values[0] = (int64_t)address;
    values[1] = known ? known : first_id + texts->tensor_count + i;
  }
  log->values.copied_in = 0;
  if (log->stack.size) put_both(log, texts->begin_before_stack, log->stack);
  else put(log, &texts->begin);
  for (int32_t i = 0; i < texts->slot_count; i++)
    if (is_borrowed(log, i)) put(log, &texts->slots[i].allocate);
}

void og_log_run_end(og_execution *execution, int has_succeeded) {
  if (!execution->is_logging) return;
  execution->is_logging = false;
  og_run_log *log = &execution->log;
  const og_plan_texts *texts = log->texts;
  for (int32_t i = 0; log->ended < execution->step_count && i < texts->tensor_count; i++)
    if (texts->tensors[i].first < log->begun && texts->tensors[i].last >= log->ended)
      put(log, &texts->tensors[i].free);
  for (int32_t i = 0; i < texts->slot_count; i++)
    if (is_borrowed(log, i)) put(log, &texts->slots[i].free);
  put(log, has_succeeded ? &texts->succeeded : &texts->failed);
  if (log->flushes_each_run) og_log_flush();
}

void og_log_step_begin(og_execution *execution, int32_t step) {
  if (!execution->is_logging) return;
  og_run_log *log = &execution->log;
  const og_step_texts *texts = &log->texts->steps[step];
  put(log, log->described_in == log->session ? &texts->before : &texts->first_before);
  log->begun = step + 1;
  if (log->begun == execution->step_count) log->described_in = log->session;
}

void og_log_step_end(og_execution *execution, int32_t step) {
  if (!execution->is_logging) return;
  put(&execution->log, &execution->log.texts->steps[step].after);
  execution->log.ended = step + 1;
}

/* Or 0, if it is not wanted or not known. */
static uint64_t free_bytes(const og_execution *execution) {
  uint64_t free, total;
  if (!execution->log.watches_memory || caller.is_capturing) return 0;
  return execution->backend->memory_info(execution->device, &free, &total) ? 0 : free;
}

void log_enter_kernel(og_execution *execution, int32_t step, bool is_capturing) {
  caller.execution = execution;
  caller.step = step;
  caller.is_capturing = is_capturing;
  execution->log.free_bytes = free_bytes(execution);
}

void log_leave_kernel(og_execution *execution, bool has_succeeded) {
  og_run_log *log = &execution->log;
  caller.execution = NULL;
  /* After a failure, another call could replace its message. */
  uint64_t now = has_succeeded && log->free_bytes ? free_bytes(execution) : 0;
  if (!now || now == log->free_bytes) return;
  log->values.items[OG_VALUE_BYTES] = (int64_t)(log->free_bytes - now);
  log->values.items[OG_VALUE_FREE_BYTES] = (int64_t)now;
  put_both(log, log->texts->memory_change, log->texts->steps[caller.step].blame);
}

void log_replay(og_execution *execution) {
  put(&execution->log, &execution->log.texts->replay);
  for (int32_t step = 0; step < execution->step_count; step++) {
    og_log_step_begin(execution, step);
    og_log_step_end(execution, step);
  }
}

/* One copy carries all the staged arrays, and each gets a line. */
void log_copies(og_execution *execution, og_direction direction, const og_stream *stream) {
  og_run_log *log = &execution->log;
  const og_staging *staging = &execution->staging;
  bool is_upload = direction == OG_HOST_TO_DEVICE;
  int64_t begin = is_upload ? staging->upload_begin : staging->download_begin;
  int64_t end = is_upload ? staging->upload_end : staging->end;
  log->values.items[OG_VALUE_OTHER_STREAM] = (intptr_t)stream;
  for (int32_t i = 0; i < log->texts->slot_count; i++) {
    int64_t offset =
        (int64_t)(execution->slots[OG_FIRST_ARRAY_SLOT + i] - (uintptr_t)staging->device);
    if (offset < begin || offset >= end) continue;
    log->values.items[OG_VALUE_ADDRESS] = (intptr_t)staging->host + offset;
    put_changed(log, is_upload ? &log->texts->slots[i].upload : &log->texts->slots[i].download);
  }
}

void log_order(og_execution *execution, const og_stream *leader, const og_stream *waiter,
               void *event) {
  og_run_log *log = &execution->log;
  log->values.items[OG_VALUE_SOURCE_STREAM] = (intptr_t)leader;
  log->values.items[OG_VALUE_OTHER_STREAM] = (intptr_t)waiter;
  log->values.items[OG_VALUE_ADDRESS] = (intptr_t)event;
  put_changed(log, &log->texts->order);
}

void log_synchronize(og_execution *execution, const og_stream *stream) {
  execution->log.values.items[OG_VALUE_OTHER_STREAM] = (intptr_t)stream;
  put_changed(&execution->log, &execution->log.texts->synchronize);
}

void og_set_activity_texts(const og_text *starts, const og_text *unblamed_end) {
  activity_starts = starts;
  unblamed = unblamed_end;
}

const og_text *og_blame_reports(const og_text *blame) {
  const og_text *previous = caller.blame;
  caller.blame = blame;
  return previous;
}

/* Or 0 for the release of what was allocated before the log began. */
static int64_t id_of_reported(const og_activity *activity) {
  uintptr_t address = (uintptr_t)activity->object;
  bool is_new = activity->kind == OG_ALLOCATED;
  int64_t id = is_new ? og_new_tensor_ids(1) : og_tensor_id_at(OG_PLUGIN_MEMORY, address);
  og_set_tensor_id(OG_PLUGIN_MEMORY, address, is_new ? id : 0);
  return id;
}

void log_activity(const og_activity *activity) {
  int32_t session = og_log_session(), kind = activity->kind;
  if (!session || kind < 0 || kind >= OG_ACTIVITY_KINDS) return;
  const og_execution *execution = caller.execution;
  int64_t own[OG_VALUE_FIRST_SLOT] = {0}, *values = execution ? execution->log.values.items : own;
  if (kind == OG_ALLOCATED || kind == OG_RELEASED) {
    if (!(values[OG_VALUE_TENSOR] = id_of_reported(activity))) return;
  } else if (execution && caller.is_capturing) {
    return; /* nothing is queued */
  }
  const void *stream = activity->stream;
  if (execution && stream == execution->stream->native) stream = execution->stream;
  values[OG_VALUE_OTHER_STREAM] = (intptr_t)stream;
  values[OG_VALUE_ADDRESS] = (intptr_t)activity->object;
  values[OG_VALUE_BYTES] = (int64_t)activity->bytes;
  og_text parts[] = {activity_starts[kind], caller.blame ? *caller.blame : *unblamed};
  if (execution) {
    const og_step_texts *step = &execution->log.texts->steps[caller.step];
    if (kind == OG_LAUNCHED) parts[0] = step->reported_launch;
    parts[1] = step->blame;
  }
  og_log_write(session, parts, 2, values);
}
