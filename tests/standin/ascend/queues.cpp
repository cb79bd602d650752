// Streams, events and graph capture. A NULL stream, which means a default one, is refused.
#include "runtime.h"

using namespace standin;

namespace {

// Marks the events of aclrtCreateEvent. Only the Ex kind is documented as reusable while pending.
constexpr uint32_t PLAIN_EVENT = 1u << 31;

void create_event(aclrtEvent *event, uint32_t flags) {
  required(event);
  *event = create(Event{current_device(), flags});
}

std::shared_ptr<Event> find_event(aclrtEvent handle, uint32_t flag = 0, const char *name = "") {
  current_device();
  auto event = find<Event>(handle);
  if (flag & ~event->flags) violate(Error::invalid, text("the event was made without ", name));
  return event;
}

} // namespace

aclError aclrtDestroyStream(aclrtStream handle) {
  auto body = [&] {
    auto stream = own_stream(handle);
    remove_handle(handle);
    stream->forbid_capture(Error::capturing, "a destroy");
    if (stream->queue.empty()) return;
    stream->advance(stream->end());
    violate(Error::invalid, "the stream is destroyed with work that no sync has waited for");
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return runtime_call(
      __func__, [&] { own_stream(stream)->synchronize(); }, OnInjection::finish);
}

aclError aclrtCreateEvent(aclrtEvent *event) {
  return runtime_call(
      __func__, [&] { create_event(event, PLAIN_EVENT | ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE); });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flags) {
  return runtime_call(__func__, [&] {
    uint32_t known = ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE;
    if (!flags || flags & ~known) violate(Error::invalid, text("bad event flags ", flags));
    create_event(event, flags);
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  auto body = [&] {
    find_event(event);
    remove_handle(event);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream) {
  return runtime_call(__func__, [&] {
    auto event = find_event(handle);
    if (event->flags & PLAIN_EVENT && !event->is_done()) {
      violate(Error::invalid, "only an Ex event may be recorded again while it is pending");
    }
    event->record(own_stream(stream));
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return runtime_call(__func__, [&] {
    find_event(event, ACL_EVENT_SYNC, "ACL_EVENT_SYNC")->hold(*own_stream(stream));
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return runtime_call(
      __func__, [&] { find_event(event)->synchronize(); }, OnInjection::finish);
}

aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start, aclrtEvent end) {
  return runtime_call(__func__, [&] {
    auto first = find_event(start, ACL_EVENT_TIME_LINE, "ACL_EVENT_TIME_LINE");
    auto last = find_event(end, ACL_EVENT_TIME_LINE, "ACL_EVENT_TIME_LINE");
    required(milliseconds) = last->since(*first);
    if (first->stream != last->stream) violate(Error::invalid, "the events are of two streams");
  });
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return runtime_call(__func__, [&] {
    own_stream(stream)->begin_capture(
        mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL         ? CaptureScope::every_thread
        : mode == ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL ? CaptureScope::own_thread
                                                         : CaptureScope::nobody);
  });
}

// Even when it fails, the capture is over. There is then no graph to destroy.
aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *graph) {
  std::optional<Graph> captured;
  auto body = [&] {
    required(graph);
    captured = own_stream(stream)->end_capture();
  };
  aclError status = runtime_call(__func__, body, OnInjection::finish);
  if (status == ACL_SUCCESS) locked([&] { *graph = create(std::move(*captured)); });
  return status;
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) {
  return runtime_call(__func__, [&] { own_stream(stream)->replay(find<Graph>(graph)); });
}

aclError aclmdlRIDestroy(aclmdlRI graph) {
  auto body = [&] {
    current_device();
    destroy_graph(graph);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}
