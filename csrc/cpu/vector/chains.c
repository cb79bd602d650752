/* Running a chain (chain.h) on a tile. The order of includes matters. */
#define _DEFAULT_SOURCE
#include "../chain.h"
#include "../cpu.h"

#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"
#include "power.h"

#include "elementwise.h"

#include "links.h"

enum {
  SHORT_ROW_BYTES = 3 * BUNDLE_BYTES,
  /* Room for a short row of every register, or for many rows of a few. */
  STAGE_BYTES = MOST_CHAIN_REGISTERS * SHORT_ROW_BYTES,
};

#define APART static __attribute__((noinline))

INLINE void run_bundles(const row_link *links, span source, int64_t end, const char *const *ahead,
                        int streams) {
  for (; source.offset < end; source.offset += BUNDLE_BYTES) {
    for (int k = 0; k < streams; k++)
      UNROLLED(line, BUNDLE_BYTES / CACHE_LINE)
        __builtin_prefetch(ahead[k] + source.offset + line * CACHE_LINE);
    bits v[BUNDLE];
    take(v, BUNDLE, source);
    call_whole(links, source.offset, v);
  }
}

INLINE void run_rest(const chain *self, int64_t row, int64_t offset, int64_t end,
                     const tile_view *views) {
  for (; offset < end; offset += REST_BYTES) {
    bits v[UNROLL];
    take(v, UNROLL, span_of(&views[self->registers[0]], row, offset, end - offset));
    call_rest(self->links, offset, views, row, end - offset, v);
  }
}

/* The bytes of a row before its uncached result reaches a cache line. */
INLINE int64_t bytes_before_line(const row_link *last, int64_t bytes) {
  return smaller(bytes, (int64_t)(-(uintptr_t)last->data[0] % CACHE_LINE));
}

APART void run_rows(const chain *self, int64_t rows, int64_t bytes, const tile_view *views) {
  row_link links[MOST_LINKS];
  const chain_link *given = self->links;
  const int length = self->length, streams = self->stream_count;
  for (int i = 0; i < length; i++) {
    const uint8_t *own = given[i].registers;
    links[i].run = given[i].entry->whole[!views[own[0]].column + 2 * !views[own[1]].column];
    UNROLLED(k, LINK_OPERANDS) {
      links[i].data[k] = views[own[k]].data;
      links[i].mask[k] = own[k] < self->first_passing ? -1 : 0;
      links[i].row[k] = views[own[k]].row & links[i].mask[k];
    }
  }
  for (int64_t row = 0;;) {
    const char *ahead[MOST_STREAMS];
    for (int k = 0; k < streams; k++)
      ahead[k] = row_start(&views[self->streams[k].operand], row) + self->streams[k].ahead;
    const int64_t start = self->writes_uncached ? bytes_before_line(&links[length - 1], bytes) : 0;
    const int64_t end = start + ((bytes - start) & -BUNDLE_BYTES);
    const span source = span_of(&views[self->registers[0]], row, start, BUNDLE_BYTES);
    if (start) run_rest(self, row, 0, start, views);
    if (streams || source.is_repeated) run_bundles(links, source, end, ahead, streams);
    else run_bundles(links, source, end, ahead, 0);
    run_rest(self, row, end, bytes, views);
    if (++row >= rows) return;
    for (int i = 0; i < length; i++)
      UNROLLED(k, LINK_OPERANDS) links[i].data[k] += links[i].row[k];
  }
}

/* A row's last vector overlaps the one before. */
INLINE void copy_rows(tile_view to, tile_view from, int64_t rows, int64_t bytes) {
  const int64_t last = bytes - VECTOR_BYTES;
  for (; rows > 0; rows--, to.data += to.row, from.data += from.row) {
    if (last < 0) {
      store_part(to.data, load_part(from.data, bytes), bytes);
      continue;
    }
    store(to.data, load(from.data));
    for (int64_t offset = VECTOR_BYTES; offset < last; offset += VECTOR_BYTES) {
      __asm__("" : "+r"(offset)); /* or this becomes a call of memcpy */
      store(to.data + offset, load(from.data + offset));
    }
    store(to.data + last, load(from.data + last));
  }
}

/* Rows that lie far apart are no stream that the hardware would follow. */
INLINE void prefetch_rows(tile_view view, int64_t rows, int64_t bytes) {
  for (; rows > 0; rows--, view.data += view.row) __builtin_prefetch(view.data + bytes - 1);
}

/* It may write up to a vector beyond the last row. */
INLINE void repeat_along_rows(tile_view to, tile_view from, int64_t rows, int64_t bytes) {
  for (; rows > 0; rows--, to.data += to.row, from.data += from.row)
    for (int64_t offset = 0; offset < bytes; offset += VECTOR_BYTES)
      store(to.data + offset, load_repeated(from.data, 4));
}

/* Short rows fill no bundles, so they run as one long row. The registers that have `gaps` between
 * rows, or that repeat, go through a dense copy. */
APART void run_short_rows(const chain *self, int64_t rows, int64_t bytes, const tile_view *views,
                          uint32_t gaps) {
  _Alignas(CACHE_LINE) char stage[STAGE_BYTES + MOST_CHAIN_REGISTERS * 2 * CACHE_LINE];
  tile_view dense[UINT8_MAX + 1];
  for (int k = 0; k < self->stream_count; k++)
    dense[self->streams[k].operand] = views[self->streams[k].operand];
  const int64_t share = STAGE_BYTES / __builtin_popcount(gaps);
  const int64_t most = rows * bytes <= share ? rows : share / bytes;
  for (int64_t row = 0; row < rows; row += most) {
    const int64_t count = rows - row < most ? rows - row : most;
    char *unused = stage;
    for (int k = 0; k < self->register_count; k++) {
      const tile_view *view = &views[self->registers[k]];
      const tile_view from = {row_start(view, row), view->row, view->column},
                      to = {unused, bytes, 4};
      dense[self->registers[k]] = gaps >> k & 1 ? to : from;
      if (!(gaps >> k & 1)) continue;
      unused += (count * bytes + 2 * CACHE_LINE) & -CACHE_LINE;
      if (self->written >> k & 1) prefetch_rows(from, count, bytes);
      else if (from.column) copy_rows(to, from, count, bytes);
      else repeat_along_rows(to, from, count, bytes);
    }
    run_rows(self, 1, count * bytes, dense);
    for (uint32_t left = gaps & self->written; left; left &= left - 1) {
      const int number = self->registers[__builtin_ctz(left)];
      const tile_view to = {row_start(&views[number], row), views[number].row, 4};
      copy_rows(to, (tile_view){dense[number].data, bytes, 4}, count, bytes);
    }
  }
}

APART void run_tile(const chain *self, int64_t rows, int64_t columns, const tile_view *views) {
  const int64_t bytes = columns * 4;
  uint32_t gaps = 0;
  for (int k = 0; k < self->register_count; k++) {
    const tile_view *view = &views[self->registers[k]];
    gaps |= (uint32_t)(view->row != view->column * columns) << k;
  }
  if (!gaps) run_rows(self, 1, rows * bytes, views);
  else if (rows > 2 && bytes < SHORT_ROW_BYTES && bytes % BUNDLE_BYTES)
    run_short_rows(self, rows, bytes, views, gaps);
  else if (bytes >= BUNDLE_BYTES) run_rows(self, rows, bytes, views);
  else
    for (int64_t row = 0; row < rows; row++) run_rest(self, row, 0, bytes, views);
}

static bool run_chain(const chain *self, int64_t rows, int64_t columns, const tile_view *views) {
  int64_t strides = 0;
  for (int k = 0; k < self->register_count; k++) strides |= views[self->registers[k]].column;
  if (strides & ~4) return false;
  if (rows == 0) return true;
  if (rows == 1 && columns < BUNDLE * LANES) run_rest(self, 0, 0, columns * 4, views);
  else run_tile(self, rows, columns, views);
  leave_wide_registers();
  return true;
}

static void publish(void) { publish_uncached(); }

static const link_entry links[] = {FLOAT32_FUNCTIONS(LINK_ENTRY) MATH_FUNCTIONS(LINK_ENTRY){0}};

#define UNCACHED (link_function) keep_last_uncached_whole0

const chain_functions WITH_ISA(chains) = {
    .run = run_chain,
    .take = ENTRY("take", take, true, 1),
    .keep = ENTRY("keep", keep, true, 0),
    .keep_last = ENTRY("keep", keep_last, true, 0),
    .keep_last_uncached = {"keep", {UNCACHED, UNCACHED, UNCACHED, UNCACHED}, NULL},
    .publish = publish,
    .links = links,
};
