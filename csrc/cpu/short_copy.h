/* Copying many rows of one length, without a call of memcpy for each short one. */
#ifndef OPGRAPH_CPU_SHORT_COPY_H
#define OPGRAPH_CPU_SHORT_COPY_H

#include "cpu.h"

enum { LONGEST_SHORT_COPY = 128 };

/* Runs `statement` with `piece` as a constant for copy_in_pieces. `bytes` is not 0. */
#define WITH_PIECE_FOR(bytes, statement)                              \
  do {                                                                \
    if ((bytes) < 8) {                                                \
      if ((bytes) >= 4) WITH_PIECE(4, statement)                      \
      else if ((bytes) >= 2) WITH_PIECE(2, statement)                 \
      else WITH_PIECE(1, statement)                                   \
    } else if ((bytes) < 16) WITH_PIECE(8, statement)                 \
    else if ((bytes) <= 32) WITH_PIECE(16, statement)                 \
    else if ((bytes) <= 64) WITH_PIECE(32, statement)                 \
    else if ((bytes) <= LONGEST_SHORT_COPY) WITH_PIECE(64, statement) \
    else WITH_PIECE(0, statement)                                     \
  } while (0)
#define WITH_PIECE(size, statement) \
  {                                 \
    enum { piece = size };          \
    statement;                      \
  }

/* memcpy turns to a string instruction for more than this. On Zen 3 that is ten times slower when
 * the destination lies just after the source, counted within a page. */
enum { LONGEST_VECTOR_COPY = 2048, PAGE_BYTES = 4096 };

static inline bool slows_string_copy(const char *to, const char *from) {
  return ((uintptr_t)to - (uintptr_t)from - 1) % PAGE_BYTES < CACHE_LINE - 1;
}

static inline void copy_long(char *to, const char *from, int64_t bytes) {
  /* The compiler would use that instruction itself for a size that it knows. */
  const volatile int64_t most = slows_string_copy(to, from) ? LONGEST_VECTOR_COPY : bytes;
  for (int64_t done = 0; done < bytes; done += most)
    memcpy(to + done, from + done, (size_t)smaller(bytes - done, most));
}

/* Two moves of a constant size, which may overlap, cover any row of up to twice that size. */
static inline __attribute__((always_inline)) void copy_in_pieces(char *to, const char *from,
                                                                 int64_t bytes, int piece) {
  if (piece) memcpy(to, from, (size_t)piece);
  else copy_long(to, from, bytes);
  if (piece && bytes > piece) memcpy(to + bytes - piece, from + bytes - piece, (size_t)piece);
}

static inline __attribute__((always_inline)) void copy_byte_rows(int64_t rows, int64_t bytes,
                                                                 tile_view to, tile_view from) {
  WITH_PIECE_FOR(bytes, for (; rows--; to.data += to.row, from.data += from.row)
                            copy_in_pieces(to.data, from.data, bytes, piece));
}

#endif
