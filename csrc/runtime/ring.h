/* A ring of lines, addressed by how many bytes it has ever taken, and writing it to a file. */
#ifndef OPGRAPH_RING_H
#define OPGRAPH_RING_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  char *bytes;
  int64_t capacity;
} ring;

typedef struct {
  int file;
  bool is_regular;
  bool is_mid_line; /* after a cut-off line, which must not swallow the next */
} sink;

/* Text is put in one piece at `ring_room`, and may run past the capacity, for which the ring has
 * spare bytes. `ring_wrap` then moves that part to the start. */
char *ring_room(const ring *ring, int64_t at);
void ring_wrap(ring *ring, const char *end);

void ring_get(const ring *ring, int64_t at, char *to, int64_t size);

/* Write the lines in [begin, end). Returns how many of them an error has cost. */
int64_t ring_write(const ring *ring, int64_t begin, int64_t end, sink *sink);

#endif
