// A stable merge sort of rows, for "argsort" and for scatters.
#ifndef OPGRAPH_GPU_SORT_H
#define OPGRAPH_GPU_SORT_H

#include "nest.h"

namespace gpu {

struct alignas(16) Entry {
  uint64_t key;
  int64_t position;
};

// Where the first `count` positions of each sorted row go. Strides count elements.
struct Ranking {
  int64_t *positions;
  Grid<1> rows;
  int64_t count, stride;
};

inline int64_t sort_workspace_bytes(int64_t rows, int64_t length) {
  return 2 * rows * length * int64_t(sizeof(Entry));
}

// The entries start a workspace of that size. Without a ranking, the result points to them sorted.
const Entry *sort_rows(Entry *entries, int64_t rows, int64_t length, const Ranking *ranking,
                       const Queue &queue);

} // namespace gpu

#endif
