/* Compiled once per instruction set, with OG_ISA set to its name. The order of includes matters. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"
#include "power.h"

#include "elementwise.h"

#include "half_floats.h"
#include "product.h"

#include "plain_products.h"

#include "attend_operands.h"
#include "attend_scores.h"

#include "attend.h"

static const tile_entry functions[] = {
    VECTOR_FUNCTIONS(ELEMENTWISE_ENTRY)
    MATH_FUNCTIONS(ELEMENTWISE_ENTRY)
    {0},
};

extern const tile_entry WITH_ISA(conversions)[], WITH_ISA(reductions)[],
    WITH_ISA(curves)[];
static const tile_entry *const tables[] = {functions, WITH_ISA(conversions),
                                           WITH_ISA(reductions), WITH_ISA(curves), NULL};

#define DEFINE_ISA(isa)                                                                     \
  const cpu_isa isa_##isa = {#isa,            VECTOR_BYTES,    PANEL_BYTES,   tables,       \
                             product_float32, product_float64, product_int32, product_int64, \
                             &attention};
#define DEFINE_EXPANDED_ISA(isa) DEFINE_ISA(isa)

DEFINE_EXPANDED_ISA(OG_ISA)
