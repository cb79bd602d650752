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

void ring_put(ring *ring, int64_t at, const char *from, int64_t size);
void ring_get(const ring *ring, int64_t at, char *to, int64_t size);

/* Write the lines in [begin, end). Returns how many of them an error has cost. */
int64_t ring_write(const ring *ring, int64_t begin, int64_t end, sink *sink);

#endif
