#include "streams.h"

#include <ctime>
#include <utility>

namespace standin {

void Stream::enqueue(Work work) {
  if (!capture) return queue.push_back(std::move(work));
  if (capture->broken) refuse(Error::capture_broken, "the capture is broken");
  capture->work.push_back(std::move(work));
}

void Stream::launch(const std::string &name, Work kernel) {
  Work named = [name, kernel] {
    try {
      kernel();
    } catch (const Failure &failure) {
      throw Failure{failure.error, text(name, ": ", failure.message), failure.code};
    }
  };
  enqueue(count_launch(name, named));
}

void Stream::advance(uint64_t position) {
  while (finished < position) {
    Work work = std::move(queue.front());
    queue.pop_front();
    finished++;
    try {
      work();
    } catch (const Failure &failure) {
      if (!fault) fault = Failure{Error::kernel_fault, failure.message, failure.code};
    }
  }
}

void Stream::synchronize(uint64_t position) {
  forbid_capture(Error::capturing, "a sync");
  advance(position);
  if (fault) throw *std::exchange(fault, std::nullopt);
}

void Stream::forbid_capture(Error error, const char *action) {
  if (!capture) return;
  capture->broken = true;
  violate(error, text(action, " on a stream that is being captured"));
}

void Stream::begin_capture(CaptureScope scope) {
  if (number_setting("no_capture", 0)) refuse(Error::unsupported, "this device cannot capture");
  forbid_capture(Error::capturing, "a second capture");
  capture = Graph{context, scope, pthread_self()};
}

Graph Stream::end_capture() {
  if (!capture) violate(Error::not_capturing, "the stream is not being captured");
  if (capture->scope != CaptureScope::nobody && !pthread_equal(capture->thread, pthread_self())) {
    violate(Error::wrong_thread, "a capture must end on the thread that began it");
  }
  Graph graph = *std::exchange(capture, std::nullopt);
  if (graph.broken) refuse(Error::capture_broken, "the capture is broken");
  return graph;
}

void Stream::replay(const std::shared_ptr<Graph> &graph) {
  forbid_capture(Error::capturing, "a replay");
  if (graph->context != context) violate(Error::wrong_context, "the graph is of another context");
  graph->queued_replays++;
  launch("a graph", [graph] {
    for (const Work &work : graph->work) work();
  });
  enqueue([graph] { graph->queued_replays--; });
}

void destroy_graph(const void *handle) {
  if (destroy<Graph>(handle)->queued_replays) {
    violate(Error::invalid, "the graph is destroyed before its replay has finished");
  }
}

void check_may_block() {
  for (const void *handle : handles_of(Stream::kind)) {
    auto &capture = find<Stream>(handle)->capture;
    if (!capture || capture->scope == CaptureScope::nobody) continue;
    if (capture->scope == CaptureScope::every_thread ||
        pthread_equal(capture->thread, pthread_self())) {
      capture->broken = true;
      violate(Error::blocked_by_capture, "a blocking call during a capture");
    }
  }
}

// Captures that spread to other streams through events are not modelled, so they are refused.
void Event::record(const std::shared_ptr<Stream> &on) {
  on->forbid_capture(Error::capturing, "an event");
  if (on->device != device) violate(Error::wrong_context, "the event is of another device");
  milliseconds = std::make_shared<double>();
  on->enqueue([time = milliseconds] {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *time = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
  });
  stream = on;
  position = on->end();
}

void Event::hold(Stream &waiter) const {
  waiter.forbid_capture(Error::capturing, "a wait for an event");
  if (stream) waiter.enqueue([other = stream, until = position] { other->advance(until); });
}

void Event::synchronize() const {
  if (stream) stream->synchronize(position);
}

double Event::since(const Event &start) const {
  if (!stream || !start.stream) violate(Error::invalid, "an event was never recorded");
  if (!is_done() || !start.is_done()) violate(Error::invalid, "an event has not been reached");
  return *milliseconds - *start.milliseconds;
}

} // namespace standin
