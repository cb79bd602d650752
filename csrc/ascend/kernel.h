#ifndef OPGRAPH_ASCEND_KERNEL_H
#define OPGRAPH_ASCEND_KERNEL_H

#include "call.h"

namespace ascend {

// Throws Failure. The kernel is released by its own `destroy`.
og_kernel *create_kernel(const Operators &operators, const og_node &node);

} // namespace ascend

#endif
