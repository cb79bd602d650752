#include "pixel_epilogue.h"

og_status load_pixel_epilogue(pixel_epilogue *self, const cpu_isa *isa, const og_node *node,
                              int last_operand, instruction *code) {
  const int operands = node->input_count + node->output_count;
  if (operands > MAX_OPERANDS)
    return og_fail(OG_FAILED, "expected at most %d operands", MAX_OPERANDS);
  self->last_operand = last_operand;
  nest_add(&self->loops, &(og_desc){.dtype = OG_FLOAT32});
  for (int k = last_operand + 1; k < operands; k++) nest_add(&self->loops, &node->descs[k]);
  return program_load(&self->code, isa, node, operands - last_operand, code);
}

int64_t reserve_pixel_epilogue(pixel_epilogue *self, int64_t channels) {
  self->most_pixels = larger(1, TILE_ELEMENTS / channels);
  return program_reserve(&self->code, self->most_pixels, channels);
}

void finish_pixels(const pixel_epilogue *self, void *const *pointers, pixel_run run,
                   char *scratch) {
  tile_view views[MAX_REGISTERS];
  nest_views(&self->loops, pointers + self->last_operand, run.line, run.first_pixel,
             run.first_channel, views);
  views[0] = (tile_view){(char *)run.values, run.pixel_stride * sizeof(float), sizeof(float)};
  for (int64_t done = 0; done < run.pixels; done += self->most_pixels) {
    const int64_t pixels = smaller(self->most_pixels, run.pixels - done);
    program_run(&self->code, pixels, run.channels, views, scratch);
    for (int k = 0; k < self->code.operands; k++) views[k].data += pixels * views[k].row;
  }
}
