/* A kernel that copies a dense float32 tensor, and then does one thing wrong. It works through the
 * backend's own table, so that it is as faulty on every device. */
#include <math.h>

#include "opgraph_kit.h"

typedef struct {
  og_kernel base;
  const og_backend *backend;
  og_device *device;
  uint64_t bytes, padding;
  char fault[32];
} faulty_kernel;

static char *remembered; /* an input of an earlier step */

static og_status move(const faulty_kernel *kernel, og_stream *stream, char *to, const char *from,
                      uint64_t bytes) {
  return kernel->backend->copy(kernel->device, to, from, bytes, OG_DEVICE_TO_DEVICE, stream);
}

static og_status plant_nan(const faulty_kernel *kernel, og_stream *stream, char *to) {
  static const float value = NAN;
  const og_status status = kernel->backend->synchronize(kernel->device, stream);
  if (status) return status;
  return kernel->backend->copy(kernel->device, to, &value, sizeof value, OG_HOST_TO_DEVICE, NULL);
}

static og_status allocate(const faulty_kernel *kernel, int releases) {
  void *scratch;
  const og_status status = kernel->backend->allocate(kernel->device, kernel->bytes, &scratch);
  if (status) return status;
  og_report_allocate(scratch, kernel->bytes);
  if (releases) {
    og_report_release(scratch, kernel->bytes);
    kernel->backend->release(kernel->device, scratch, kernel->bytes);
  }
  return OG_OK;
}

/* Copy on a second stream, which must first wait for the stream that makes the input. */
static og_status copy_aside(const faulty_kernel *kernel, og_stream *stream, char *y, const char *x,
                            int waits) {
  const og_backend *backend = kernel->backend;
  og_stream side;
  og_status status = backend->create_stream(kernel->device, &side);
  if (status) return status;
  if (waits) {
    status = backend->synchronize(kernel->device, stream);
    og_report_synchronize(stream);
  }
  og_report_launch(&side);
  if (!status) status = move(kernel, &side, y, x, kernel->bytes);
  if (!status) status = backend->synchronize(kernel->device, &side);
  og_report_synchronize(&side);
  backend->destroy_stream(kernel->device, &side);
  return status;
}

static og_status launch(const og_kernel *base, void *binding, og_stream *stream, int32_t step) {
  (void)step;
  const faulty_kernel *kernel = (const faulty_kernel *)base;
  char *const *pointers = binding;
  char *x = pointers[0], *y = pointers[1], *workspace = pointers[2];
  const uint64_t value = sizeof(float), beyond = kernel->bytes + kernel->padding;
#define IS(name) (strcmp(kernel->fault, name) == 0)
  if (IS("missing_wait") || IS("waits")) return copy_aside(kernel, stream, y, x, IS("waits"));
  if (IS("stops_short")) return move(kernel, stream, y, x, kernel->bytes - value);
  const og_status status = move(kernel, stream, y, x, kernel->bytes);
  if (status) return status;
  if (IS("nan")) return plant_nan(kernel, stream, y + value);
  if (IS("writes_past")) return move(kernel, stream, y + beyond, x, value);
  if (IS("writes_before")) return move(kernel, stream, y - value, x, value);
  if (IS("writes_past_workspace")) return move(kernel, stream, workspace + beyond, x, value);
  if (IS("writes_input")) return move(kernel, stream, x, y + value, value);
  if (IS("reads_past")) return move(kernel, stream, y, x + beyond, value);
  if (IS("reads_workspace")) return move(kernel, stream, y, workspace + value, value);
  if (IS("remembers")) remembered = x + kernel->bytes - value;
  if (IS("reads_remembered")) return move(kernel, stream, y, remembered, value);
  if (IS("writes_remembered")) return move(kernel, stream, remembered, x, value);
  if (IS("leak") || IS("releases")) return allocate(kernel, IS("releases"));
  return OG_OK;
}

static og_status setup(const og_node *node, og_kernel **made) {
  const og_status status = og_new_kernel(sizeof(faulty_kernel), launch, made);
  if (status) return status;
  faulty_kernel *kernel = (faulty_kernel *)*made;
  kernel->backend = (const og_backend *)og_integer(node->attributes, "table", 0);
  kernel->device = (og_device *)og_integer(node->attributes, "handle", 0);
  kernel->padding = (uint64_t)og_integer(node->attributes, "padding", 0);
  kernel->bytes = (uint64_t)og_element_count(node->descs) * sizeof(float);
  kernel->base.workspace_bytes = kernel->bytes;
  snprintf(kernel->fault, sizeof kernel->fault, "%s", og_text(node->attributes, "fault", ""));
  return OG_OK;
}

static const og_kernel_library table = {sizeof table, OG_ABI_VERSION, og_last_error, setup};

OG_KERNELS_ENTRY { return &table; }
