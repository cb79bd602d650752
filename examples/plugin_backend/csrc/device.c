/* The entry point, and a device that the host simulates. Work is done as soon as it is queued. */
#include <inttypes.h>

#include "backend.h"

enum { ALIGNMENT = 64 };
static const uint64_t CAPACITY = UINT64_C(16) << 30;

struct og_device {
  _Atomic uint64_t used_bytes; /* VENDOR: the device's index and context */
};
static og_device only_device;

/* VENDOR: start the SDK, and fail with its message if there is no such device. */
static og_status open_device(int32_t index, og_attributes options, og_device **device,
                             og_device_facts *facts) {
  static const og_attribute properties[] = {{.name = "name", .text = "simulated acme device"},
                                            {.name = "functions", .text = function_names}};
  (void)options;
  if (index != 0) return og_fail(OG_FAILED, "expected device 0, found %d", index);
  *device = &only_device;
  facts->alignment = ALIGNMENT;
  facts->host_memory = false; /* so the runtime reaches this memory only through `copy` */
  facts->properties = (og_attributes){properties, sizeof properties / sizeof *properties};
  return OG_OK;
}

static void close_device(og_device *device) { (void)device; }

static og_status memory_info(og_device *device, uint64_t *free_bytes, uint64_t *total_bytes) {
  const uint64_t used = device->used_bytes;
  *free_bytes = used < CAPACITY ? CAPACITY - used : 0;
  *total_bytes = CAPACITY;
  return OG_OK;
}

/* VENDOR: the SDK's malloc and free. The runtime pools memory, so they may be slow. */
static og_status allocate(og_device *device, uint64_t bytes, void **pointer) {
  const bool fits = bytes <= CAPACITY && device->used_bytes + bytes <= CAPACITY;
  if (!fits || posix_memalign(pointer, ALIGNMENT, bytes) != 0)
    return og_fail(OG_OUT_OF_MEMORY, "no room for %" PRIu64 " bytes", bytes);
  device->used_bytes += bytes;
  return OG_OK;
}

static void release(og_device *device, void *pointer, uint64_t bytes) {
  free(pointer);
  device->used_bytes -= bytes;
}

/* VENDOR: an asynchronous memcpy on stream->native, or a blocking one if `stream` is NULL. */
static og_status copy(og_device *device, void *to, const void *from, uint64_t bytes,
                      og_direction direction, og_stream *stream) {
  (void)device, (void)direction, (void)stream;
  if (bytes) memcpy(to, from, bytes);
  return OG_OK;
}

/* VENDOR: also create, wait for and destroy the SDK's stream, in stream->native. */
static og_status create_stream(og_device *device, og_stream *stream) {
  static const og_fault no_fault;
  const og_status status = allocate(device, sizeof no_fault, (void **)&stream->fault);
  if (status != OG_OK) return status;
  return copy(device, stream->fault, &no_fault, sizeof no_fault, OG_HOST_TO_DEVICE, NULL);
}

static og_status synchronize(og_device *device, og_stream *stream) {
  (void)device, (void)stream;
  return OG_OK;
}

static void destroy_stream(og_device *device, og_stream *stream) {
  release(device, stream->fault, sizeof *stream->fault);
}

static og_status setup(og_device *device, const og_node *node, og_kernel **kernel) {
  (void)device;
  if (strcmp(node->op, "gelu") == 0) return setup_gelu(node, kernel);
  return setup_primitive(node, kernel);
}

/* VENDOR: add the optional slots that the SDK has: pinned memory, events, capture, enter/leave. */
static const og_backend table = {
    .size = sizeof table,
    .abi_version = OG_ABI_VERSION,
    .last_error = og_last_error,
    .open = open_device,
    .close = close_device,
    .memory_info = memory_info,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .create_stream = create_stream,
    .synchronize = synchronize,
    .destroy_stream = destroy_stream,
    .setup = setup,
};

OG_BACKEND_ENTRY { return &table; }
