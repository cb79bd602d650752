#include "cpu.h"

#include <stdlib.h>
#include <string.h>

/* Handing work to a spinning thread and collecting it costs a few thousand cycles. */
enum { CYCLES_PER_THREAD = 12000 };

const og_attribute *find_attribute(og_attributes attributes, const char *name) {
  for (int64_t i = 0; i < attributes.count; i++)
    if (strcmp(attributes.items[i].name, name) == 0) return &attributes.items[i];
  return NULL;
}

int64_t integer_attribute(og_attributes attributes, const char *name, int64_t otherwise) {
  const og_attribute *found = find_attribute(attributes, name);
  return found && found->integers && found->count ? found->integers[0] : otherwise;
}

const char *text_attribute(og_attributes attributes, const char *name, const char *otherwise) {
  const og_attribute *found = find_attribute(attributes, name);
  return found && found->text ? found->text : otherwise;
}

int dtype_size(og_dtype dtype) {
  static const int sizes[] = {
      [OG_BOOL] = 1,     [OG_INT8] = 1,    [OG_INT16] = 2,   [OG_INT32] = 4,  [OG_INT64] = 8,
      [OG_UINT8] = 1,    [OG_UINT16] = 2,  [OG_UINT32] = 4,  [OG_UINT64] = 8, [OG_FLOAT16] = 2,
      [OG_BFLOAT16] = 2, [OG_FLOAT32] = 4, [OG_FLOAT64] = 8,
  };
  return sizes[dtype];
}

static og_status bind_pointers(const og_kernel *kernel, void **binding, void *const *pointers) {
  (void)kernel;
  *binding = (void *)pointers;
  return OG_OK;
}

static void free_kernel(og_kernel *kernel) { free(kernel); }

og_status new_kernel(size_t bytes, launch_function launch, og_kernel **kernel) {
  *kernel = calloc(1, bytes);
  if (!*kernel) return fail(OG_OUT_OF_MEMORY, "no memory for a kernel");
  **kernel = (og_kernel){
      .size = sizeof(og_kernel), .bind = bind_pointers, .launch = launch, .destroy = free_kernel};
  return OG_OK;
}

int threads_for(const og_device *device, double cycles) {
  double worth = cycles / CYCLES_PER_THREAD;
  return worth >= device->threads ? device->threads : worth < 1 ? 1 : (int)worth;
}
