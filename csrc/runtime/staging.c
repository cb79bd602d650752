#include "staging.h"

#include <string.h>

#include "logging.h"

/* Make `waiter`'s later work follow what `leader` has queued. */
static og_status order(og_execution *execution, og_stream *leader, og_stream *waiter, void *event) {
  og_status status = execution->backend->record_event(execution->device, event, leader);
  if (!status) status = execution->backend->wait_event(execution->device, event, waiter);
  if (execution->is_logging && !status) log_order(execution, leader, waiter, event);
  return status;
}

og_status staging_upload(og_execution *execution) {
  const og_staging *staging = &execution->staging;
  int64_t begin = staging->upload_begin, end = staging->upload_end;
  if (begin == end) return OG_OK;
  for (int32_t i = 0; i < execution->read_count + execution->written_count; i++)
    if (staging->offsets[i] >= begin && staging->offsets[i] < end)
      memcpy(staging->host + staging->offsets[i], (void *)execution->on_host[i],
             (size_t)execution->arrays[i].bytes);
  og_stream *stream = staging->stream ? staging->stream : execution->stream;
  if (execution->is_logging) log_copies(execution, OG_HOST_TO_DEVICE, stream);
  og_status status =
      execution->backend->copy(execution->device, staging->device + begin, staging->host + begin,
                               (uint64_t)(end - begin), OG_HOST_TO_DEVICE, stream);
  if (status || !staging->stream) return status;
  return order(execution, stream, execution->stream, staging->uploaded);
}

og_status staging_download(og_execution *execution) {
  const og_staging *staging = &execution->staging;
  int64_t begin = staging->download_begin, end = staging->end;
  if (begin == end) return OG_OK;
  og_stream *stream = staging->stream ? staging->stream : execution->stream;
  if (staging->stream) {
    og_status status = order(execution, execution->stream, stream, staging->computed);
    if (status) return status;
  }
  if (execution->is_logging) log_copies(execution, OG_DEVICE_TO_HOST, stream);
  return execution->backend->copy(execution->device, staging->host + begin, staging->device + begin,
                                  (uint64_t)(end - begin), OG_DEVICE_TO_HOST, stream);
}

int staging_unpack(og_execution *execution) {
  const og_staging *staging = &execution->staging;
  for (int32_t i = 0; i < staging->check_count; i++) {
    const og_index_check *check = &staging->checks[i];
    int64_t index;
    memcpy(&index, staging->host + check->offset, sizeof index);
    if (check->is_highest ? index >= check->size : index < -check->size) {
      execution->fault = (og_fault){OG_INDEX_OUT_OF_RANGE, i, index, check->size};
      return OG_CHECK_FAILED;
    }
  }
  int32_t count = staging->offsets ? execution->read_count + execution->written_count : 0;
  for (int32_t i = execution->read_count; i < count; i++)
    if (staging->offsets[i] != OG_RESIDENT)
      memcpy((void *)execution->on_host[i], staging->host + staging->offsets[i],
             (size_t)execution->arrays[i].bytes);
  return OG_OK;
}
