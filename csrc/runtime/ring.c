#define _POSIX_C_SOURCE 200809L
#include "ring.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/uio.h>

static void split(const ring *ring, int64_t at, int64_t size, struct iovec halves[2]) {
  int64_t offset = at % ring->capacity, room = ring->capacity - offset;
  halves[0] = (struct iovec){ring->bytes + offset, (size_t)(size < room ? size : room)};
  halves[1] = (struct iovec){ring->bytes, (size_t)size - halves[0].iov_len};
}

char *ring_room(const ring *ring, int64_t at) { return ring->bytes + at % ring->capacity; }

void ring_wrap(ring *ring, const char *end) {
  const char *limit = ring->bytes + ring->capacity;
  if (end > limit) memcpy(ring->bytes, limit, (size_t)(end - limit));
}

void ring_get(const ring *ring, int64_t at, char *to, int64_t size) {
  struct iovec halves[2];
  split(ring, at, size, halves);
  memcpy(to, halves[0].iov_base, halves[0].iov_len);
  memcpy(to + halves[0].iov_len, halves[1].iov_base, halves[1].iov_len);
}

static bool ends_line(const ring *ring, int64_t end) {
  return ring->bytes[(end - 1) % ring->capacity] == '\n';
}

/* A pipe keeps a write whole only up to PIPE_BUF, and others may be printing to it too. */
static int64_t end_of_piece(const ring *ring, int64_t begin, int64_t end, const sink *sink) {
  if (sink->is_regular || end - begin <= PIPE_BUF) return end;
  for (int64_t cut = begin + PIPE_BUF; cut > begin; cut--)
    if (ends_line(ring, cut)) return cut;
  return end;
}

static int64_t write_some(int file, const struct iovec *pieces, int count) {
  for (;;) {
    ssize_t written = writev(file, pieces, count);
    if (written >= 0 || (errno != EINTR && errno != EAGAIN)) return written;
    poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, -1);
  }
}

int64_t ring_write(const ring *ring, int64_t begin, int64_t end, sink *sink) {
  if (sink->is_mid_line)
    sink->is_mid_line = write_some(sink->file, &(struct iovec){"\n", 1}, 1) < 1;
  for (bool is_working = !sink->is_mid_line; is_working && begin < end;) {
    struct iovec halves[2];
    split(ring, begin, end_of_piece(ring, begin, end, sink) - begin, halves);
    int64_t written = write_some(sink->file, halves, 2);
    if ((is_working = written > 0)) sink->is_mid_line = !ends_line(ring, begin += written);
  }
  int64_t lost = 0;
  while (begin < end) lost += ends_line(ring, ++begin);
  return lost;
}
