/* Compiled once per instruction set, with OG_ISA set to its name. The order of includes matters. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"
#include "power.h"

#include "elementwise.h"

OTHER_VECTOR_FUNCTIONS(DEFINE_VECTOR)

// clang-format off
static const tile_entry functions[] = {
    FLOAT32_FUNCTIONS(ELEMENTWISE_ENTRY)
    OTHER_VECTOR_FUNCTIONS(ELEMENTWISE_ENTRY)
    MATH_FUNCTIONS(ELEMENTWISE_ENTRY)
    {0},
};
// clang-format on

extern const tile_entry WITH_ISA(conversions)[], WITH_ISA(reductions)[], WITH_ISA(curves)[],
    WITH_ISA(copies)[], WITH_ISA(stored)[], WITH_ISA(scans)[], WITH_ISA(rotations)[],
    WITH_ISA(paired_sums)[];
sort_function WITH_ISA(sort_together);
static const tile_entry *const tables[] = {functions,
                                           WITH_ISA(conversions),
                                           WITH_ISA(reductions),
                                           WITH_ISA(curves),
                                           WITH_ISA(copies),
                                           WITH_ISA(stored),
                                           WITH_ISA(scans),
                                           WITH_ISA(rotations),
                                           WITH_ISA(paired_sums),
                                           NULL};

extern const struct plain_products WITH_ISA(products);
extern const struct attention_functions WITH_ISA(attention);
extern const struct chain_functions WITH_ISA(chains);
extern const struct image_functions WITH_ISA(images);

#define QUOTE_EXPANDED(name) QUOTE(name)
#define QUOTE(name) #name

const cpu_isa WITH_ISA(isa) = {
    .name = QUOTE_EXPANDED(OG_ISA),
    .vector_bytes = VECTOR_BYTES,
    .panel_bytes = PANEL_BYTES,
    .sort_together = WITH_ISA(sort_together),
    .tables = tables,
    .products = &WITH_ISA(products),
    .attention = &WITH_ISA(attention),
    .chains = &WITH_ISA(chains),
    .images = &WITH_ISA(images),
};
