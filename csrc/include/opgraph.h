/* The opgraph backend ABI. A backend is a shared library that exports opgraph_backend().
 *
 * Tables start with their size and only ever grow at the end, so a newer runtime can load an older
 * backend. Every function may be called from any thread. None of them may call into Python.
 * Functions that return og_status leave a message for last_error() when they fail.
 *
 * cffi reads this file without its preprocessor lines, so the rest must be plain C declarations.
 */
#ifndef OPGRAPH_H
#define OPGRAPH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { OG_ABI_VERSION = 1, OG_MAX_RANK = 12 };

typedef enum {
  OG_OK = 0,
  OG_FAILED = 1,
  OG_OUT_OF_MEMORY = 2,
  OG_FAULTED = 3 /* a kernel has already written the stream's fault word */
} og_status;

typedef enum {
  OG_BOOL = 0,
  OG_INT8 = 1,
  OG_INT16 = 2,
  OG_INT32 = 3,
  OG_INT64 = 4,
  OG_UINT8 = 5,
  OG_UINT16 = 6,
  OG_UINT32 = 7,
  OG_UINT64 = 8,
  OG_FLOAT16 = 9,
  OG_BFLOAT16 = 10,
  OG_FLOAT32 = 11,
  OG_FLOAT64 = 12
} og_dtype;

/* Strides count elements and may be zero or negative. The data pointer is that of element 0. */
typedef struct {
  og_dtype dtype;
  int32_t rank;
  int64_t shape[OG_MAX_RANK];
  int64_t strides[OG_MAX_RANK];
} og_desc;

/* A named value: `count` integers, `count` floats, or text. The other pointers are NULL. */
typedef struct {
  const char *name;
  int64_t count;
  const int64_t *integers;
  const double *floats;
  const char *text;
} og_attribute;

typedef struct {
  const og_attribute *items;
  int64_t count;
} og_attributes;

/* Everything that a node points to is valid only during setup. */
typedef struct {
  const char *op;
  og_attributes attributes;
  const og_desc *descs; /* inputs, then outputs */
  int32_t input_count;
  int32_t output_count;
} og_node;

typedef enum { OG_NO_FAULT = 0, OG_INDEX_OUT_OF_RANGE = 1 } og_fault_code;

/* How a kernel reports bad data. The first fault stays until the runtime clears it. */
typedef struct {
  int32_t code;
  int32_t step;
  int64_t value;
  int64_t limit;
} og_fault;

/* An in-order queue of work. One thread uses it at a time. */
typedef struct {
  void *native;    /* the vendor's stream, for kernels of other packages */
  og_fault *fault; /* in device memory, zeroed at creation */
} og_stream;

/* A kernel is set up for fixed descriptors. It is immutable, and concurrent runs share it. */
typedef struct og_kernel og_kernel;
struct og_kernel {
  size_t size;
  uint64_t workspace_bytes;
  /* Create (*binding is NULL) or update a binding. `pointers` holds the inputs, the outputs and
   * the workspace, and stays valid and unchanged until the next bind or unbind. No launch of the
   * binding is in flight. A binding left in *binding is unbound later, even after a failure. */
  og_status (*bind)(const og_kernel *kernel, void **binding, void *const *pointers);
  /* Queue the work. `step` goes into the fault word. */
  og_status (*launch)(const og_kernel *kernel, void *binding, og_stream *stream, int32_t step);
  void (*unbind)(const og_kernel *kernel, void *binding); /* may be NULL */
  void (*destroy)(og_kernel *kernel);
};

typedef struct {
  size_t size;              /* set by the runtime; a backend writes no further */
  uint64_t alignment;       /* of every buffer, in bytes */
  uint64_t padding;         /* bytes that must stay reserved after every buffer */
  int32_t host_memory;      /* whether the host and the device can use each other's pointers */
  int32_t dlpack_type;      /* a DLDeviceType, or 0 */
  og_attributes properties; /* for the backend's Python half; valid until close */
} og_device_facts;

typedef struct og_device og_device;

typedef void (*og_task)(void *job, int64_t number, int32_t thread);

typedef enum { OG_HOST_TO_DEVICE = 0, OG_DEVICE_TO_HOST = 1, OG_DEVICE_TO_DEVICE = 2 } og_direction;

typedef struct {
  size_t size;
  int32_t abi_version;
  const char *(*last_error)(void); /* of this thread */

  /* Devices opened with one index and different options share their memory. */
  og_status (*open)(int32_t index, og_attributes options, og_device **device,
                    og_device_facts *facts);
  void (*close)(og_device *device);

  og_status (*memory_info)(og_device *device, uint64_t *free_bytes, uint64_t *total_bytes);
  og_status (*allocate)(og_device *device, uint64_t bytes, void **pointer);
  void (*release)(og_device *device, void *pointer, uint64_t bytes);
  /* Queued on `stream`; with a NULL stream it is finished on return. */
  og_status (*copy)(og_device *device, void *to, const void *from, uint64_t bytes,
                    og_direction direction, og_stream *stream);

  og_status (*create_stream)(og_device *device, og_stream *stream);
  og_status (*synchronize)(og_device *device, og_stream *stream);
  void (*destroy_stream)(og_device *device, og_stream *stream);

  /* The runtime drops nodes whose outputs are all empty, but an input may be empty. A kernel left
   * in *kernel is destroyed by the runtime, even after a failure. */
  og_status (*setup)(og_device *device, const og_node *node, og_kernel **kernel);

  /* Optional from here on: a slot is NULL, or lies beyond `size`. A group is whole or absent. */
  og_status (*allocate_pinned)(og_device *device, uint64_t bytes, void **pointer);
  void (*release_pinned)(og_device *device, void *pointer);

  og_status (*create_event)(og_device *device, void **event);
  og_status (*record_event)(og_device *device, void *event, og_stream *stream);
  og_status (*wait_event)(og_device *device, void *event, og_stream *stream);
  og_status (*elapsed_seconds)(og_device *device, void *start, void *end, double *seconds);
  void (*destroy_event)(og_device *device, void *event);

  /* Launches between begin and end are recorded and not run. end_capture is called even after a
   * launch has failed. If any of it fails, the runtime launches the kernels one by one. The stream
   * is idle at the start, and has run the same launches before. */
  og_status (*begin_capture)(og_device *device, og_stream *stream);
  og_status (*end_capture)(og_device *device, og_stream *stream, void **captured);
  og_status (*replay)(og_device *device, void *captured, og_stream *stream);
  void (*destroy_capture)(og_device *device, void *captured);

  /* For SDKs with a current device per thread. Every other call on an open device or its kernels,
   * but for close, lies between these two. They nest, and leave restores what enter found. */
  og_status (*enter)(og_device *device, void **previous);
  void (*leave)(og_device *device, void *previous);

  /* For kernels that have finished when `launch` returns. Calls `task` for each number below
   * `count`, and returns after all. `thread` is below both `count` and the property "threads", and
   * no two calls at a time share it. Tasks launch kernels set up with the attribute "in_task". */
  void (*run_tasks)(og_device *device, og_task task, void *job, int64_t count);
} og_backend;

/* Kernels that an outside package adds to a backend. Its library exports opgraph_kernels(). */
typedef struct {
  size_t size;
  int32_t abi_version;
  const char *(*last_error)(void); /* of this thread; for setup and for its kernels */
  og_status (*setup)(const og_node *node, og_kernel **kernel);
} og_kernel_library;

/* What a library does on its own account, which the runtime cannot see. */
typedef enum {
  OG_ALLOCATED = 0, /* `bytes` of device memory at `object` */
  OG_RELEASED = 1,
  OG_LAUNCHED = 2,       /* work on the running step's operands, on `stream` */
  OG_EVENT_RECORDED = 3, /* the event `object`, on `stream` */
  OG_EVENT_AWAITED = 4,  /* by `stream` */
  OG_EVENT_DESTROYED = 5,
  OG_STREAM_AWAITED = 6 /* by the host */
} og_activity_kind;

typedef struct {
  size_t size;
  og_activity_kind kind;
  const void *stream; /* any handle; a launch's og_stream and its `native` mean the same */
  const void *object;
  uint64_t bytes;
} og_activity;

/* Puts an activity into the telemetry log, under the node that this thread is working for. Either
 * kind of library may export `void opgraph_observe(og_observer)`, called once it is loaded. */
typedef void (*og_observer)(const og_activity *activity);

#ifdef __cplusplus
#define OG_LINKAGE extern "C"
#endif
#ifndef OG_LINKAGE
#define OG_LINKAGE
#endif

/* Define an entry point as: OG_BACKEND_ENTRY { return &table; } */
#define OG_EXPORT OG_LINKAGE __attribute__((visibility("default")))
#define OG_BACKEND_ENTRY OG_EXPORT const og_backend *opgraph_backend(void)
#define OG_KERNELS_ENTRY OG_EXPORT const og_kernel_library *opgraph_kernels(void)

#ifdef __cplusplus
}
#endif

#endif
