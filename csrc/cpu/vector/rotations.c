/* Rotary embedding. The arguments are x, cosines and sines, with dense rows; the last two are half
 * as wide as the tile. */
#include "simd.h"

#define DEFINE_TURN(name, step, partner)                                                          \
  static void name(int64_t rows, int64_t columns, const tile_view *const *views) {                \
    const tile_view to = *views[0], from = *views[1], cosines = *views[2], sines = *views[3];     \
    const int64_t pairs = columns / 2;                                                            \
    for (int64_t i = 0; i < rows; i++) {                                                          \
      float *y = &ELEMENT(float, to, i, 0);                                                       \
      const float *x = &ELEMENT(float, from, i, 0);                                               \
      const float *cosine = &ELEMENT(float, cosines, i, 0), *sine = &ELEMENT(float, sines, i, 0); \
      INDEPENDENT for (int64_t j = 0; j < pairs; j++) {                                           \
        const float a = x[j * step], b = x[j * step + partner], c = cosine[j], s = sine[j];       \
        y[j * step] = a * c - b * s, y[j * step + partner] = b * c + a * s;                       \
      }                                                                                           \
    }                                                                                             \
  }

DEFINE_TURN(turn_halves, 1, pairs)
DEFINE_TURN(turn_interleaved, 2, 1)

const tile_entry WITH_ISA(rotations)[] = {
    {"turn_halves.float32", turn_halves, 3, 4, 2, true},
    {"turn_interleaved.float32", turn_interleaved, 3, 4, 3, true},
    {0},
};
