/* Preloaded, it counts and refuses the allocations of chosen libraries, and those of numpy's
 * arrays. Only the main thread allocates them, but any thread may free. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <dlfcn.h>
#include <errno.h>
#include <numpy/arrayobject.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

typedef struct {
  uintptr_t start, end;
} span;

enum { MOST_SPANS = 4096 };
static span watched[MOST_SPANS], live[MOST_SPANS];
static int watched_count, live_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* While `is_counting`, the requests numbered [first_refused, end_refused) fail. */
int is_counting, requests, first_refused, end_refused, refusals, threads_started;
const char *last_refused;

void watch_code(uintptr_t start, uintptr_t end) { watched[watched_count++] = (span){start, end}; }

static int is_watched(void *caller) {
  for (int i = 0; i < watched_count; i++)
    if (watched[i].start <= (uintptr_t)caller && (uintptr_t)caller < watched[i].end) return 1;
  return 0;
}

#define IS_WATCHED is_watched(__builtin_return_address(0))

static int refuses(const char *function) {
  if (!is_counting || requests++ < first_refused || requests > end_refused) return 0;
  refusals++;
  last_refused = function;
  errno = ENOMEM;
  return 1;
}

static void *remember(void *pointer, size_t bytes) {
  pthread_mutex_lock(&lock);
  if (live_count == MOST_SPANS) abort();
  live[live_count++] = (span){(uintptr_t)pointer, (uintptr_t)pointer + (bytes ? bytes : 1)};
  pthread_mutex_unlock(&lock);
  return pointer;
}

/* A whole block if `bytes` is 0, or else either end of a mapping. */
static void forget(void *pointer, size_t bytes) {
  const uintptr_t start = (uintptr_t)pointer, page = (uintptr_t)getpagesize();
  const uintptr_t end = start + (bytes + page - 1) / page * page;
  pthread_mutex_lock(&lock);
  for (span *each = live; each < live + live_count; each++) {
    if (each->start == start) each->start = bytes ? end : each->end;
    else if (bytes && each->end == end) each->end = start;
    if (each->start >= each->end) *each-- = live[--live_count];
  }
  pthread_mutex_unlock(&lock);
}

size_t live_bytes(void) {
  size_t total = 0;
  for (int i = 0; i < live_count; i++) total += live[i].end - live[i].start;
  return total;
}

#define GRANT(bytes, allocation) (refuses(__func__) ? NULL : remember(allocation, bytes))
#define INTERPOSE(bytes, allocation) (IS_WATCHED ? GRANT(bytes, allocation) : allocation)

void *malloc(size_t bytes) { return INTERPOSE(bytes, __libc_malloc(bytes)); }

void *calloc(size_t count, size_t each) {
  return INTERPOSE(count * each, __libc_calloc(count, each));
}

int posix_memalign(void **pointer, size_t alignment, size_t bytes) {
  void *made = INTERPOSE(bytes, __libc_memalign(alignment, bytes));
  if (made) *pointer = made;
  return made ? 0 : ENOMEM;
}

void free(void *pointer) {
  forget(pointer, 0);
  __libc_free(pointer);
}

/* After Python.h, a function called mmap would be exported as mmap64. */
void *map(void *, size_t, int, int, int, off_t) __asm__("mmap");
void *map(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
  if (IS_WATCHED && refuses("mmap")) return MAP_FAILED;
  void *mapped = (void *)syscall(SYS_mmap, at, bytes, protection, flags, file, offset);
  return IS_WATCHED && mapped != MAP_FAILED ? remember(mapped, bytes) : mapped;
}

int munmap(void *pointer, size_t bytes) {
  forget(pointer, bytes);
  return (int)syscall(SYS_munmap, pointer, bytes);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*work)(void *),
                   void *argument) {
  if (IS_WATCHED && refuses(__func__)) return EAGAIN;
  threads_started += IS_WATCHED;
  return ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, __func__))(thread, options, work, argument);
}

/* numpy's own hook, which also sees the small arrays that it would otherwise cache. */
static void *array(void *context, size_t bytes) { return GRANT(bytes, __libc_malloc(bytes)); }

static void *zeroed_array(void *context, size_t count, size_t each) {
  return GRANT(count * each, __libc_calloc(count, each));
}

static void *resized_array(void *context, void *pointer, size_t bytes) {
  forget(pointer, 0);
  return remember(__libc_realloc(pointer, bytes), bytes);
}

static void free_array(void *context, void *pointer, size_t bytes) { free(pointer); }

void watch_numpy(void) {
  static PyDataMem_Handler handler = {
      "starved", 1, {NULL, array, zeroed_array, resized_array, free_array}};
  if (_import_array() == 0) PyDataMem_SetHandler(PyCapsule_New(&handler, "mem_handler", NULL));
}
