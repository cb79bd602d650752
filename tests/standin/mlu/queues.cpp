// Queues, notifiers and capture. A NULL queue, which means a default one, is refused.
#include "runtime.h"

using namespace standin;

namespace {

// What a capture gives. The Graph that runs is a copy of it.
struct Topo {
  static constexpr const char *kind = "task topo";
  Graph graph;
};

std::shared_ptr<Event> own_notifier(cnrtNotifier_t handle) {
  auto notifier = find<Event>(handle);
  expect_current(notifier->device, "notifier");
  return notifier;
}

} // namespace

std::shared_ptr<Stream> standin::own_queue(cnrtQueue_t handle) {
  auto queue = find<Stream>(handle);
  expect_current(queue->device, "queue");
  return queue;
}

cnrtRet_t cnrtQueueCreate(cnrtQueue_t *queue) {
  return runtime_call(__func__, [&] {
    // A device has one context, so its number can stand for that.
    auto context = reinterpret_cast<const void *>(intptr_t{current_device()});
    required(queue);
    *queue = cnrtQueue_t(create(Stream{current_device(), context}));
  });
}

cnrtRet_t cnrtQueueDestroy(cnrtQueue_t handle) {
  return finishing_call(__func__, [&] {
    auto queue = own_queue(handle);
    remove_handle(handle);
    queue->forbid_capture(Error::capturing, "a destroy");
    bool busy = !queue->queue.empty();
    queue->advance(queue->end());
    if (busy) violate(Error::invalid, "the queue still has work that no sync has waited for");
  });
}

cnrtRet_t cnrtQueueSync(cnrtQueue_t queue) {
  return finishing_call(__func__, [&] {
    check_may_block();
    own_queue(queue)->synchronize();
  });
}

cnrtRet_t cnrtNotifierCreate(cnrtNotifier_t *notifier) {
  return runtime_call(__func__, [&] {
    required(notifier);
    *notifier = cnrtNotifier_t(create(Event{current_device(), 0}));
  });
}

cnrtRet_t cnrtNotifierDestroy(cnrtNotifier_t notifier) {
  return finishing_call(__func__, [&] {
    own_notifier(notifier);
    remove_handle(notifier);
  });
}

cnrtRet_t cnrtPlaceNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue) {
  return runtime_call(__func__, [&] { own_notifier(notifier)->record(own_queue(queue)); });
}

cnrtRet_t cnrtWaitNotifier(cnrtNotifier_t notifier) {
  return finishing_call(__func__, [&] {
    check_may_block();
    own_notifier(notifier)->synchronize();
  });
}

cnrtRet_t cnrtQueueWaitNotifier(cnrtNotifier_t notifier, cnrtQueue_t queue, unsigned flag) {
  return runtime_call(__func__, [&] {
    if (flag) violate(Error::invalid, text("expected the flag 0, found ", flag));
    own_notifier(notifier)->hold(*own_queue(queue));
  });
}

cnrtRet_t cnrtNotifierDuration(cnrtNotifier_t start, cnrtNotifier_t end, float *microseconds) {
  return runtime_call(__func__, [&] {
    auto first = own_notifier(start), last = own_notifier(end);
    double milliseconds = last->since(*first);
    if (first->stream != last->stream) violate(Error::invalid, "the notifiers are of two queues");
    required(microseconds) = 1000 * milliseconds;
  });
}

cnrtRet_t cnrtNotifierElapsedTime(cnrtNotifier_t start, cnrtNotifier_t end, float *milliseconds) {
  return runtime_call(
      __func__, [&] { required(milliseconds) = own_notifier(end)->since(*own_notifier(start)); });
}

cnrtRet_t cnrtQueueBeginCapture(cnrtQueue_t queue, cnrtQueueCaptureMode_t mode) {
  return runtime_call(__func__, [&] {
    bool global = mode == cnrtQueueCaptureModeGlobal;
    if (!global && mode != cnrtQueueCaptureModeRelaxed) {
      violate(Error::unsupported, "only the Global and Relaxed modes of capture are supported");
    }
    own_queue(queue)->begin_capture(global ? CaptureScope::every_thread : CaptureScope::nobody);
  });
}

// A failure ends the capture too, and gives no topo.
cnrtRet_t cnrtQueueEndCapture(cnrtQueue_t queue, cnrtTaskTopo_t *topo) {
  Topo ended;
  cnrtRet_t status = finishing_call(__func__, [&] {
    required(topo);
    ended.graph = own_queue(queue)->end_capture();
  });
  if (status == cnrtSuccess) locked([&] { *topo = cnrtTaskTopo_t(create(ended)); });
  return status;
}

cnrtRet_t cnrtTaskTopoDestroy(cnrtTaskTopo_t topo) {
  return finishing_call(__func__, [&] { destroy<Topo>(topo); });
}

cnrtRet_t cnrtTaskTopoInstantiate(cnrtTaskTopoEntity_t *entity, cnrtTaskTopo_t topo,
                                  cnrtTaskTopoNode_t *, char *, size_t) {
  return runtime_call(__func__, [&] {
    current_device();
    required(entity);
    *entity = cnrtTaskTopoEntity_t(create(find<Topo>(topo)->graph));
  });
}

cnrtRet_t cnrtTaskTopoEntityInvoke(cnrtTaskTopoEntity_t entity, cnrtQueue_t queue) {
  return runtime_call(__func__, [&] { own_queue(queue)->replay(find<Graph>(entity)); });
}

cnrtRet_t cnrtTaskTopoEntityDestroy(cnrtTaskTopoEntity_t entity) {
  return finishing_call(__func__, [&] { destroy_graph(entity); });
}
