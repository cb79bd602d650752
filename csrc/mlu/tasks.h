// For BANG C kernels: which elements a task works on.
#ifndef OPGRAPH_MLU_TASKS_H
#define OPGRAPH_MLU_TASKS_H

#include <bang.h>

#include "kernels.h"

namespace mlu {

struct Span {
  int64_t start, count;
};

// The part of `whole` from `skipped` on, of at most `most` elements. It may be empty.
__mlu_func__ Span part_of(Span whole, int64_t skipped, int64_t most) {
  int64_t left = whole.count > skipped ? whole.count - skipped : 0;
  return {whole.start + skipped, left < most ? left : most};
}

// A Union task also runs on each cluster's memory core, which has no vector unit.
__mlu_func__ Span share_of(int64_t count) {
  if (__is_mpu()) return {0, 0};
  int64_t grain = int64_t(taskDim) * kShareGrain, each = (count + grain - 1) / grain * kShareGrain;
  return part_of({0, count}, each * taskId, each);
}

} // namespace mlu

#endif
