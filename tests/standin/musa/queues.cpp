// Streams, events and graphs. Of the NULL stream, only a sync is accepted.
#include <map>
#include <set>

#include "runtime.h"

namespace standin {
namespace {

// The streams whose capture failed. They, and a sync of their device, fail until they are
// destroyed.
std::set<const void *> &spoiled() { return forever<std::set<const void *>>(); }

struct Executable {
  static constexpr const char *kind = "executable graph";
  std::shared_ptr<Graph> graph;
};

std::shared_ptr<Stream> stream_of_this_device(const void *handle) {
  auto stream = find<Stream>(handle);
  if (stream->device != current_device()) {
    violate(Error::wrong_context, text("expected a stream of device ", current_device(),
                                       ", found one of device ", stream->device));
  }
  return stream;
}

void create_event(musaEvent_t *event, unsigned flags) {
  required(event);
  if (flags & ~musaEventDisableTiming) violate(Error::invalid, text("bad event flags ", flags));
  *event = musaEvent_t(create(Event{current_device(), flags}));
}

} // namespace

Stream &default_stream() {
  int device = current_device();
  return forever<std::map<int, Stream>>()
      .try_emplace(device, Stream{device, nullptr})
      .first->second;
}

std::shared_ptr<Stream> own_stream(musaStream_t handle) {
  if (spoiled().count(handle)) {
    violate(Error::capture_broken, "after a failed capture, a stream can only be destroyed");
  }
  return stream_of_this_device(handle);
}

} // namespace standin

using namespace standin;

musaError_t musaStreamCreateWithFlags(musaStream_t *stream, unsigned flags) {
  return runtime_call(__func__, [&] {
    required(stream);
    if (flags != musaStreamNonBlocking) violate(Error::invalid, "expected musaStreamNonBlocking");
    // A graph may be launched on any stream of its device.
    const void *owner = reinterpret_cast<void *>(uintptr_t(current_device()));
    *stream = musaStream_t(create(Stream{current_device(), owner}));
  });
}

musaError_t musaStreamDestroy(musaStream_t handle) {
  auto body = [&] {
    auto stream = stream_of_this_device(handle);
    remove_handle(handle);
    spoiled().erase(handle);
    stream->advance(stream->end());
    stream->forbid_capture(Error::capturing, "a destroy");
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

musaError_t musaStreamSynchronize(musaStream_t stream) {
  auto body = [&] { (stream ? *own_stream(stream) : default_stream()).synchronize(); };
  return runtime_call(__func__, body, OnInjection::finish);
}

musaError_t musaDeviceSynchronize() {
  auto body = [&] {
    default_stream().synchronize();
    for (const void *handle : handles_of(Stream::kind)) {
      if (find<Stream>(handle)->device == current_device())
        own_stream(musaStream_t(handle))->synchronize();
    }
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

musaError_t musaStreamWaitEvent(musaStream_t stream, musaEvent_t event, unsigned flags) {
  return runtime_call(__func__, [&] {
    if (flags) violate(Error::invalid, text("expected flags of 0, found ", flags));
    find<Event>(event)->hold(*own_stream(stream));
  });
}

musaError_t musaEventCreate(musaEvent_t *event) {
  return runtime_call(__func__, [&] { create_event(event, 0); });
}

musaError_t musaEventCreateWithFlags(musaEvent_t *event, unsigned flags) {
  return runtime_call(__func__, [&] { create_event(event, flags); });
}

musaError_t musaEventDestroy(musaEvent_t event) {
  return runtime_call(
      __func__, [&] { destroy<Event>(event); }, OnInjection::finish);
}

musaError_t musaEventRecord(musaEvent_t event, musaStream_t stream) {
  return runtime_call(__func__, [&] { find<Event>(event)->record(own_stream(stream)); });
}

musaError_t musaEventSynchronize(musaEvent_t event) {
  auto body = [&] { find<Event>(event)->synchronize(); };
  return runtime_call(__func__, body, OnInjection::finish);
}

musaError_t musaEventElapsedTime(float *milliseconds, musaEvent_t start, musaEvent_t end) {
  return runtime_call(__func__, [&] {
    auto first = find<Event>(start), last = find<Event>(end);
    if (first->flags | last->flags)
      reject(musaErrorInvalidResourceHandle, "an event has no timing");
    required(milliseconds) = last->since(*first);
  });
}

musaError_t musaStreamBeginCapture(musaStream_t stream, musaStreamCaptureMode mode) {
  constexpr CaptureScope SCOPES[] = {CaptureScope::every_thread, CaptureScope::own_thread,
                                     CaptureScope::nobody};
  return runtime_call(__func__, [&] { own_stream(stream)->begin_capture(SCOPES[mode]); });
}

musaError_t musaStreamEndCapture(musaStream_t handle, musaGraph_t *graph) {
  std::optional<Graph> captured;
  bool was_capturing = false;
  auto body = [&] {
    required(graph) = nullptr;
    was_capturing = own_stream(handle)->capture.has_value();
    captured = own_stream(handle)->end_capture();
  };
  musaError_t status = runtime_call(__func__, body, OnInjection::finish);
  locked([&] {
    if (!status) *graph = musaGraph_t(create(std::move(*captured)));
    if (status && was_capturing) spoiled().insert(handle);
  });
  return status;
}

musaError_t musaGraphDestroy(musaGraph_t graph) {
  return runtime_call(
      __func__, [&] { destroy_graph(graph); }, OnInjection::finish);
}

musaError_t musaGraphInstantiate(musaGraphExec_t *executable, musaGraph_t graph, musaGraphNode_t *,
                                 char *, size_t) {
  return runtime_call(__func__, [&] {
    required(executable);
    *executable = musaGraphExec_t(create(Executable{std::make_shared<Graph>(*find<Graph>(graph))}));
  });
}

musaError_t musaGraphLaunch(musaGraphExec_t executable, musaStream_t stream) {
  return runtime_call(__func__,
                      [&] { own_stream(stream)->replay(find<Executable>(executable)->graph); });
}

musaError_t musaGraphExecDestroy(musaGraphExec_t executable) {
  auto body = [&] {
    if (destroy<Executable>(executable)->graph->queued_replays) {
      violate(Error::invalid, "an executable graph is destroyed while a launch of it is queued");
    }
  };
  return runtime_call(__func__, body, OnInjection::finish);
}
