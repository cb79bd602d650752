/* A shorter way through the "matmul" kernel, for a product so small that choosing blocks, loading
 * operands and prefetching would take longer than multiplying. */
#include "matmul.h"
#include "small_products.h"

static og_status launch_small(const og_kernel *kernel, void *binding, og_stream *stream,
                              int32_t step) {
  (void)stream, (void)step;
  const matmul_kernel *self = (const matmul_kernel *)kernel;
  void *const *pointers = binding;
  const nest *loops = &self->loops;
  char *scratch = pointers[loops->operands];
  tile_view all[MAX_REGISTERS + SCALES + 1], *views = all + self->last_operand;
  nest_first_views(loops, pointers, all);
  const tile_view output = all[loops->operands - 1];
  product_block band = self->small_band;
  band.a = pointers[A];
  band.b = pointers[B];
  band.b_next = band.b + self->small_ahead;
  band.c = self->writes_in_place ? output.data : scratch + self->c_scratch;
  band.addend = self->has_bias ? pointers[self->last_operand] : NULL;
  for (int64_t left = nest_rows(loops);; band.a += band.rows * band.a_row) {
    band.rows = smaller(band.rows, left);
    self->method.multiply(&band);
    if (self->writes_in_place) return OG_OK;
    views[0] = (tile_view){band.c, band.c_row, self->size};
    program_run(&self->epilogue, band.rows, band.columns, views, scratch);
    if (!(left -= band.rows)) return OG_OK;
    for (int k = 1; k < self->epilogue.operands; k++) views[k].data += band.rows * views[k].row;
  }
}

/* Those write beyond a row's end, which only the scratch can take. */
static void choose_small_product(matmul_kernel *self, const og_device *device) {
  const int64_t bytes = self->small_band.columns * self->size;
  const int64_t vectors = divide_up(bytes, device->isa->vector_bytes);
  if (self->method.multiply != device->isa->products->float32.multiply ||
      vectors > MOST_SMALL_VECTORS || (self->writes_in_place && bytes % device->isa->vector_bytes))
    return;
  self->method.multiply = device->small->by_vectors[vectors];
  self->base.workspace_bytes += self->writes_in_place ? 0 : CACHE_LINE;
  /* Weights lie in the order that steps use them in, and few rows would wait for the next. */
  if (nest_rows(&self->loops) < STRIP_ROWS)
    self->small_ahead =
        divide_up(self->small_band.columns, self->panel_columns) * self->small_band.b_panel;
}

void shorten_if_small(matmul_kernel *self, const og_device *device) {
  const nest *loops = &self->loops;
  const int64_t rows = nest_rows(loops), columns = nest_columns(loops);
  if (self->threads != 1 || self->column_blocks != 1 || nest_planes(loops) != 1 ||
      !self->is_packed || self->is_dotted || self->gather_windows || self->load_a || self->load_b ||
      self->depth > self->method.run || self->epilogue_rows < smaller(rows, STRIP_ROWS))
    return;
  const int64_t *row_strides = loops->strides[loops->rank - 2];
  const bool is_one_band = self->writes_in_place || rows <= self->epilogue_rows;
  self->small_band = (product_block){
      .rows = is_one_band ? rows : self->epilogue_rows / STRIP_ROWS * STRIP_ROWS,
      .columns = columns,
      .depth = self->depth,
      .a_row = row_strides[A],
      .b_row = self->b_depth_stride,
      .b_panel = self->depth * self->b_depth_stride,
      .c_row = self->writes_in_place ? row_strides[loops->operands - 1]
                                     : scratch_row_bytes(self, columns),
  };
  self->base.launch = launch_small;
  choose_small_product(self, device);
}
