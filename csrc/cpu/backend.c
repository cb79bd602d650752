/* The CPU backend's table: devices, memory and streams. Work is done by the time it is queued. */
#define _DEFAULT_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpu.h"
#include "products.h"
#include "small_products.h"
#include "threads.h"

enum { HUGE_PAGE = 2 << 20, DLPACK_CPU = 1 };

/* Each device is followed by a copy for the kernels that tasks launch. */
enum { ONE_THREAD_TWIN = 1 };

typedef struct {
  const char *name;
  const cpu_isa *kernels;
  const narrow_products *narrow;
  const small_products *small;
} isa_level;

#define LEVEL_OF(isa) EXPANDED_LEVEL_OF(isa)
#define EXPANDED_LEVEL_OF(isa) \
  { #isa, &isa_##isa, &narrow_##isa, &small_products_##isa }

/* Each includes those before it. A build with sanitisers, which is slow, has only one. */
static const isa_level levels[] = {
#if defined(OG_ONLY_ISA)
    LEVEL_OF(OG_ONLY_ISA),
#else
    LEVEL_OF(baseline),
#if defined(__x86_64__)
    LEVEL_OF(avx2),
    LEVEL_OF(avx512),
    {"avx512_vnni", &isa_avx512, &narrow_avx512_vnni, &small_products_avx512},
    {"avx512_bf16", &isa_avx512, &narrow_avx512_bf16, &small_products_avx512},
#endif
#endif
};

/* The last that this processor and its operating system support. */
static int best_level(void) {
#if defined(__x86_64__) && !defined(OG_ONLY_ISA)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
    return 1;
  if (!__builtin_cpu_supports("avx512vnni")) return 2;
  return __builtin_cpu_supports("avx512bf16") ? 4 : 3;
#else
  return 0;
#endif
}

static og_status open_device(int32_t index, og_attributes options, og_device **opened,
                             og_device_facts *facts) {
  if (index != 0) return og_fail(OG_FAILED, "expected device 0, the only CPU, found %d", index);
  const char *wanted = og_text(options, "isa", levels[best_level()].name);
  const isa_level *chosen = NULL;
  char names[sizeof(*opened)->isa_names] = "";
  for (int level = best_level(); level >= 0; level--) {
    if (strcmp(levels[level].name, wanted) == 0) chosen = &levels[level];
    strcat(strcat(names, levels[level].name), level ? " " : "");
  }
  if (!chosen)
    return og_fail(OG_FAILED, "expected an isa that this processor has (%s), found '%.40s'", names,
                   wanted);
  og_device *device = *opened = calloc(1 + ONE_THREAD_TWIN, sizeof *device);
  if (!device) return og_fail(OG_OUT_OF_MEMORY, "no memory for a device");
  device->isa = chosen->kernels;
  device->narrow = chosen->narrow;
  device->small = chosen->small;
  device->threads = (int)smaller(og_integer(options, "threads", 1), MAX_THREADS);
  int64_t *numbers = device->numbers;
  numbers[0] = device->threads, numbers[1] = device->isa->vector_bytes,
  numbers[2] = device->isa->panel_bytes;
  const og_attribute properties[] = {
      {.name = "isa", .text = chosen->name},
      {.name = "isas", .text = strcpy(device->isa_names, names)},
      {.name = "threads", .count = 1, .integers = &numbers[0]},
      {.name = "vector_bytes", .count = 1, .integers = &numbers[1]},
      {.name = "panel_bytes", .count = 1, .integers = &numbers[2]},
  };
  _Static_assert(sizeof properties == sizeof device->properties, "one slot per property");
  memcpy(device->properties, properties, sizeof properties);
  device[ONE_THREAD_TWIN] = *device;
  device[ONE_THREAD_TWIN].threads = 1;
  facts->alignment = CACHE_LINE;
  facts->padding = 0;
  facts->host_memory = 1;
  facts->dlpack_type = DLPACK_CPU;
  facts->properties = (og_attributes){device->properties, sizeof properties / sizeof *properties};
  return OG_OK;
}

static void close_device(og_device *device) { free(device); }

static og_status memory_info(og_device *device, uint64_t *free_bytes, uint64_t *total_bytes) {
  (void)device;
  uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
  *free_bytes = page * (uint64_t)sysconf(_SC_AVPHYS_PAGES);
  *total_bytes = page * (uint64_t)sysconf(_SC_PHYS_PAGES);
  return OG_OK;
}

/* Mapped directly, so that releasing gives the pages back, and aligned for huge pages. */
static og_status allocate(og_device *device, uint64_t bytes, void **pointer) {
  (void)device;
  size_t length = (size_t)round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
  char *mapped =
      mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return og_fail(OG_OUT_OF_MEMORY, "the system refused %llu bytes", (unsigned long long)bytes);
  size_t before = -(uintptr_t)mapped % HUGE_PAGE;
  if (before) munmap(mapped, before);
  munmap(mapped + before + length, HUGE_PAGE - before);
  *pointer = mapped + before;
  madvise(*pointer, length, MADV_HUGEPAGE);
  return OG_OK;
}

static void release(og_device *device, void *pointer, uint64_t bytes) {
  (void)device;
  munmap(pointer, bytes);
}

static og_status copy(og_device *device, void *to, const void *from, uint64_t bytes,
                      og_direction direction, og_stream *stream) {
  (void)device, (void)direction, (void)stream;
  memcpy(to, from, bytes);
  return OG_OK;
}

static og_status create_stream(og_device *device, og_stream *stream) {
  (void)device;
  stream->fault = calloc(1, sizeof *stream->fault);
  return stream->fault ? OG_OK : og_fail(OG_OUT_OF_MEMORY, "no memory for a stream");
}

static og_status synchronize(og_device *device, og_stream *stream) {
  (void)device, (void)stream;
  return OG_OK;
}

static void destroy_stream(og_device *device, og_stream *stream) {
  (void)device;
  free(stream->fault);
}

static og_status setup(og_device *device, const og_node *node, og_kernel **kernel) {
  static const struct {
    const char *op;
    og_status (*setup)(const og_device *, const og_node *, og_kernel **);
  } kernels[] = {
      {"map", setup_map},
      {"matmul", setup_matmul},
      {"convolution", setup_convolution},
      {"stencil", setup_stencil},
      {"argsort", setup_argsort},
      {"sort", setup_argsort},
      {"gather", setup_indexed},
      {"scatter", setup_indexed},
      {"copy_rows", setup_copy_rows},
      {"columns", setup_columns},
      {"draw", setup_draw},
      {"grouped_matmul", setup_grouped_matmul},
      {"attention", setup_attention},
  };
  if (og_integer(node->attributes, "in_task", 0)) device += ONE_THREAD_TWIN;
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
    if (strcmp(kernels[i].op, node->op) == 0) return kernels[i].setup(device, node, kernel);
  return og_fail(OG_FAILED, "there is no kernel called '%.40s'", node->op);
}

typedef struct {
  og_task task;
  void *job;
} outside_job;

static void run_outside_task(const void *argument, int64_t task, int thread) {
  const outside_job *outside = argument;
  outside->task(outside->job, task, thread);
}

static void run_outside_tasks(og_device *device, og_task task, void *job, int64_t count) {
  run_tasks(run_outside_task, &(outside_job){task, job}, count, device->threads);
}

OG_BACKEND_ENTRY {
  static const og_backend backend = {
      .size = sizeof backend,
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
      .run_tasks = run_outside_tasks,
  };
  return &backend;
}
