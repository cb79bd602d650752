/* The primitives, into which opgraph decomposes everything else. As on a GPU, each is a function
 * of one position in a grid. They follow any strides, and aim to be right and not fast. */
#include "backend.h"

enum { MAX_OPERANDS = 4, NO_FUNCTION = -1 };

typedef struct work_item work_item;

/* All that setup learns. It never changes afterwards, so that concurrent runs can share it. */
typedef struct {
  og_kernel base;
  void (*body)(const work_item *);
  og_desc grid, descs[MAX_OPERANDS]; /* inputs, then the output */
  int output, function, axis;
  bool averages, by_element, descending;
  int64_t length; /* of the first input's last axis */
  number initial;
} primitive;

struct work_item {
  const primitive *kernel;
  void *const *pointers; /* inputs, the output, then the workspace */
  og_fault *fault;
  int32_t step;
  int64_t position[OG_MAX_RANK];
};

static cell locate(const work_item *item, int operand, const int64_t *position) {
  const og_desc *desc = &item->kernel->descs[operand];
  const int size = og_dtype_size(desc->dtype);
  cell found = {item->pointers[operand], desc->dtype, 0};
  for (int axis = 0; axis < desc->rank; axis++) {
    found.step = desc->shape[axis] == 1 ? 0 : desc->strides[axis] * size;
    found = along(found, position[axis]);
  }
  return found;
}

/* An operand's element at this item's position. As in numpy, the last axes line up. */
static cell at(const work_item *item, int operand) {
  const int missing = item->kernel->grid.rank - item->kernel->descs[operand].rank;
  return locate(item, operand, item->position + missing);
}

static void move(cell to, cell from) { memmove(to.address, from.address, og_dtype_size(to.dtype)); }

static void copy(const work_item *item) { move(at(item, 1), at(item, 0)); }

static void where(const work_item *item) {
  move(at(item, 3), at(item, load(at(item, 0)).integer ? 1 : 2));
}

static void map(const work_item *item) {
  const int output = item->kernel->output;
  const number a = load(at(item, 0)), b = output == 2 ? load(at(item, 1)) : a;
  store(at(item, output), apply(item->kernel->function, a, b));
}

static void reduce(const work_item *item) {
  const primitive *kernel = item->kernel;
  const cell row = at(item, 0);
  number total = kernel->initial;
  for (int64_t i = 0; i < kernel->length; i++)
    total = apply(kernel->function, total, load(along(row, i)));
  store(at(item, 1), kernel->averages ? real(total.real / (double)kernel->length) : total);
}

static void scan(const work_item *item) {
  const cell row = at(item, 0), totals = at(item, 1);
  number total = item->kernel->initial;
  for (int64_t i = 0; i < item->kernel->length; i++) {
    total = apply(item->kernel->function, total, load(along(row, i)));
    store(along(totals, i), total);
  }
}

/* VENDOR: the first kernel to replace, with the SDK's GEMM. */
static void matmul(const work_item *item) {
  const primitive *kernel = item->kernel;
  const og_desc *right = &kernel->descs[1];
  work_item first_column = *item, first_row = *item;
  first_column.position[kernel->grid.rank - 1] = first_row.position[kernel->grid.rank - 2] = 0;
  cell row = at(&first_column, 0), column = at(&first_row, 1);
  column.step = right->strides[right->rank - 2] * og_dtype_size(right->dtype);
  double reals = 0;
  int64_t integers = 0;
  for (int64_t k = 0; k < kernel->length; k++) {
    const number a = load(along(row, k)), b = load(along(column, k));
    if (a.is_real) reals += a.real * b.real;
    else integers += a.integer * b.integer;
  }
  store(at(item, 2), is_float(row.dtype) ? real(reals) : integer(integers));
}

static int64_t index_at(const work_item *item) {
  if (item->kernel->by_element) return load(at(item, 1)).integer;
  return load(locate(item, 1, item->position + item->kernel->axis)).integer;
}

/* Queued work cannot return an error. It writes the fault word, which is read after the sync. */
static void check_index(const work_item *item) {
  const int64_t index = index_at(item), size = item->kernel->descs[0].shape[item->kernel->axis];
  if (index < -size || index >= size)
    *item->fault = (og_fault){OG_INDEX_OUT_OF_RANGE, item->step, index, size};
}

/* The element of the data that this item's index picks. */
static cell pick(const work_item *item) {
  const og_desc *data = &item->kernel->descs[0];
  const int axis = item->kernel->axis, added = item->kernel->grid.rank - data->rank;
  int64_t position[OG_MAX_RANK], index = index_at(item);
  for (int i = 0; i < data->rank; i++) position[i] = item->position[i > axis ? i + added : i];
  position[axis] = index < 0 ? index + data->shape[axis] : index;
  return locate(item, 0, position);
}

static void gather(const work_item *item) { move(at(item, 2), pick(item)); }

/* The output is the data's own memory. Items must run in order: the last duplicate index wins. */
static void scatter(const work_item *item) {
  const cell target = pick(item), update = at(item, 2);
  if (item->kernel->function == NO_FUNCTION) move(target, update);
  else store(target, apply(item->kernel->function, load(target), load(update)));
}

typedef struct {
  number key;
  int64_t index, sign;
} sort_entry;

/* NaN is the largest, and equal keys keep their order. */
static int compare(const void *left, const void *right) {
  const sort_entry *a = left, *b = right;
  int order = (a->key.integer > b->key.integer) - (a->key.integer < b->key.integer);
  const double x = a->key.real, y = b->key.real;
  if (a->key.is_real) order = (x > y || isnan(x)) - (x < y || isnan(y));
  return order ? order * (int)a->sign : (a->index > b->index) - (a->index < b->index);
}

static void sort(const work_item *item) {
  const primitive *kernel = item->kernel;
  const cell row = at(item, 0), indices = at(item, 1);
  sort_entry *entries = item->pointers[2];
  for (int64_t i = 0; i < kernel->length; i++)
    entries[i] = (sort_entry){load(along(row, i)), i, kernel->descending ? -1 : 1};
  qsort(entries, (size_t)kernel->length, sizeof *entries, compare);
  for (int64_t i = 0; i < kernel->descs[1].shape[kernel->grid.rank - 1]; i++)
    store(along(indices, i), integer(entries[i].index));
}

/* VENDOR: queue this on stream->native. Nothing runs after a fault, so the first one stays. */
static void run_grid(void (*body)(const work_item *), work_item item) {
  const og_desc *grid = &item.kernel->grid;
  for (int64_t left = og_element_count(grid); left > 0 && item.fault->code == OG_NO_FAULT; left--) {
    body(&item);
    for (int axis = grid->rank - 1; axis >= 0 && ++item.position[axis] == grid->shape[axis]; axis--)
      item.position[axis] = 0;
  }
}

static og_status launch(const og_kernel *base, void *binding, og_stream *stream, int32_t step) {
  const work_item first = {(const primitive *)base, binding, stream->fault, step, {0}};
  /* All indices come first, so that a bad one leaves the caller's state as it was. */
  if (first.kernel->body == gather || first.kernel->body == scatter) run_grid(check_index, first);
  run_grid(first.kernel->body, first);
  return OG_OK;
}

static const struct {
  const char *name;
  void (*body)(const work_item *);
  bool by_rows; /* one item for each row, and not for each element */
} PRIMITIVES[] = {{"copy", copy, false},     {"where", where, false},   {"map", map, false},
                  {"matmul", matmul, false}, {"gather", gather, false}, {"scatter", scatter, false},
                  {"reduce", reduce, true},  {"scan", scan, true},      {"sort", sort, true},
                  {NULL, NULL, false}};

og_status setup_primitive(const og_node *node, og_kernel **made) {
  int row = 0;
  while (PRIMITIVES[row].name && strcmp(PRIMITIVES[row].name, node->op) != 0) row++;
  if (!PRIMITIVES[row].name) return og_fail(OG_FAILED, "there is no kernel called '%s'", node->op);
  if (node->input_count < 1 || node->input_count >= MAX_OPERANDS || node->output_count != 1)
    return og_fail(OG_FAILED, "expected 1 to %d inputs and one output", MAX_OPERANDS - 1);
  const og_status status = og_new_kernel(sizeof(primitive), launch, made);
  if (status != OG_OK) return status;

  primitive *kernel = (primitive *)*made;
  const og_desc *first = &node->descs[0];
  const og_attributes given = node->attributes;
  kernel->body = PRIMITIVES[row].body;
  kernel->output = node->input_count;
  memcpy(kernel->descs, node->descs, sizeof(og_desc) * (kernel->output + 1));
  kernel->grid = node->descs[kernel->body == scatter ? 2 : kernel->output];
  if (PRIMITIVES[row].by_rows) kernel->grid.shape[kernel->grid.rank - 1] = 1;
  kernel->length = first->rank ? first->shape[first->rank - 1] : 1;
  kernel->function = (int)og_integer(given, "function", NO_FUNCTION);
  kernel->axis = (int)og_integer(given, "axis", 0);
  kernel->averages = og_integer(given, "averages", false);
  kernel->by_element = og_integer(given, "by_element", false);
  kernel->descending = og_integer(given, "descending", false);
  kernel->initial = is_float(first->dtype) ? real(og_float(given, "initial", 0))
                                           : integer(og_integer(given, "initial", 0));
  if (kernel->body == sort) kernel->base.workspace_bytes = sizeof(sort_entry) * kernel->length;
  return OG_OK;
}
