#include "read_ahead.h"

enum { REMEMBERED = 1024, MOST_BYTES_AHEAD = 384 << 10 /* it must stay in L2 */ };

static struct {
  streamed_input input;
  int follower;
} seen[REMEMBERED];
static int count, latest;

static int place_of(const char *data) {
  if (seen[seen[latest].follower].input.data == data) return seen[latest].follower;
  for (int place = 0; place < count; place++)
    if (seen[place].input.data == data) return place;
  count %= REMEMBERED;
  return count++;
}

streamed_input predict_after(streamed_input now) {
  const int place = place_of(now.data);
  seen[latest].follower = place;
  seen[latest = place].input = now;
  return seen[seen[place].follower].input;
}

read_ahead share_of(streamed_input input, int thread, int threads) {
  const int64_t first = input.tasks * thread / threads, end = input.tasks * (thread + 1) / threads;
  const int64_t bytes = smaller((end - first) * input.task_bytes, MOST_BYTES_AHEAD);
  const char *start = input.data + first * input.task_bytes;
  return (read_ahead){start, start + bytes / CACHE_LINE * CACHE_LINE};
}
