/* The fused program that ends a kernel whose float32 results come in pieces of an image's rows.
 * Its operands follow the kernel's own, as in matmul.h. */
#ifndef OPGRAPH_CPU_PIXEL_EPILOGUE_H
#define OPGRAPH_CPU_PIXEL_EPILOGUE_H

#include "program.h"

typedef struct {
  program code;
  int last_operand; /* of the kernel's own */
  int64_t most_pixels;
  nest loops;
} pixel_epilogue;

typedef struct {
  int64_t line; /* counts the rows of all images */
  int64_t first_pixel, pixels, first_channel, channels;
  const float *values;
  int64_t pixel_stride; /* in floats */
} pixel_run;

og_status load_pixel_epilogue(pixel_epilogue *self, const cpu_isa *isa, const og_node *node,
                              int last_operand, instruction *code);

/* Returns the bytes of scratch for runs of up to so many channels. */
int64_t reserve_pixel_epilogue(pixel_epilogue *self, int64_t channels);

void finish_pixels(const pixel_epilogue *self, void *const *pointers, pixel_run run, char *scratch);

#endif
