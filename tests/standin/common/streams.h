// Streams that put off all work until a sync needs it, with events and graph capture.
#pragma once

#include <pthread.h>

#include <deque>

#include "handles.h"

namespace standin {

using Work = std::function<void()>;

// Whose blocking calls an open capture forbids.
enum class CaptureScope { every_thread, own_thread, nobody };

struct Graph {
  static constexpr const char *kind = "graph";
  const void *context;
  CaptureScope scope;
  pthread_t thread;
  bool broken = false;
  int queued_replays = 0;
  std::vector<Work> work = {};
};

struct Stream {
  static constexpr const char *kind = "stream";
  int device;
  const void *context; // whatever owns streams for this vendor
  std::deque<Work> queue = {};
  uint64_t finished = 0;
  std::optional<Failure> fault = {}; // the first one since it was last reported
  std::optional<Graph> capture = {};

  void enqueue(Work work);
  // Enqueues work that counts as a kernel for fault injection.
  void launch(const std::string &name, Work kernel);
  uint64_t end() const { return finished + queue.size(); }
  // Runs the queue up to `position`, and keeps any fault for the next sync.
  void advance(uint64_t position);
  void synchronize() { synchronize(end()); }
  void synchronize(uint64_t position);
  // A violation during a capture, which it breaks.
  void forbid_capture(Error error, const char *action);

  void begin_capture(CaptureScope scope);
  Graph end_capture();
  void replay(const std::shared_ptr<Graph> &graph);
};

struct Event {
  static constexpr const char *kind = "event";
  int device;
  uint32_t flags; // the vendor's
  std::shared_ptr<Stream> stream = {};
  uint64_t position = 0;
  std::shared_ptr<double> milliseconds = {};

  void record(const std::shared_ptr<Stream> &on);
  // Makes later work of `waiter` follow the latest record.
  void hold(Stream &waiter) const;
  void synchronize() const;
  bool is_done() const { return !stream || stream->finished >= position; }
  double since(const Event &start) const;
};

// A violation if an open capture forbids this thread to block.
void check_may_block();
void destroy_graph(const void *handle);

} // namespace standin
