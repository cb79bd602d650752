#define _GNU_SOURCE
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "cpu.h"

/* Long enough to stay awake between the steps of a run and between back-to-back runs. */
enum { SPIN_NANOSECONDS = 200000, SPINS_PER_CHECK = 64 };

/* A worker's life: the caller offers it a job, and takes the offer back if it is too slow to
 * accept. So a caller never waits for a thread to wake. */
enum { IDLE, OFFERED, WORKING };

typedef struct {
  _Alignas(CACHE_LINE) atomic_int phase;
  atomic_bool asleep;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  /* Each thread starts on its own range, so the same data meets the same cache on every run. */
  _Alignas(CACHE_LINE) _Atomic int64_t next_task;
  int64_t end_task;
  _Alignas(CACHE_LINE) read_ahead ahead; /* only its own thread uses it */
} worker;

static struct {
  atomic_bool in_use;
  atomic_int cores;        /* that the workers may run on */
  atomic_int lone_callers; /* in a step that they would have shared */
  int started;             /* workers[0] is the caller's place, and has no thread */
  _Alignas(CACHE_LINE) task_function function;
  const void *job;
  int threads;
  streamed_input upcoming;
  worker workers[MAX_THREADS];
} pool;

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void pass_time(worker *self) {
  if (!fetch_some(&self->ahead)) relax();
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void drain_tasks(int thread) {
  for (int i = 0; i < pool.threads; i++) {
    worker *owner = &pool.workers[(thread + i) % pool.threads];
    int64_t task;
    while ((task = atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed)) <
           owner->end_task)
      pool.function(pool.job, task, thread);
  }
  if (pool.upcoming.data)
    pool.workers[thread].ahead = share_of(pool.upcoming, thread, pool.threads);
}

/* The pool leaves a core to each lone caller: a thread that waits for one holds its step up. */
static int spare_cores(void) {
  const int taken = atomic_load_explicit(&pool.lone_callers, memory_order_relaxed);
  return taken ? atomic_load_explicit(&pool.cores, memory_order_relaxed) - taken : MAX_THREADS;
}

static void await_offer(worker *self) {
  const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
  do {
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++, pass_time(self))
      if (atomic_load_explicit(&self->phase, memory_order_relaxed) == OFFERED) return;
  } while (nanoseconds() < deadline && self - pool.workers < spare_cores());
  pthread_mutex_lock(&self->lock);
  atomic_store(&self->asleep, true);
  /* One wait, not a loop: woken too late for an offer, it should still spin for the next. */
  if (atomic_load(&self->phase) != OFFERED) pthread_cond_wait(&self->wake, &self->lock);
  atomic_store(&self->asleep, false);
  pthread_mutex_unlock(&self->lock);
}

static void *work(void *argument) {
  worker *self = argument;
  for (;;) {
    await_offer(self);
    if (!atomic_compare_exchange_strong(&self->phase, &(int){OFFERED}, WORKING)) continue;
    drain_tasks((int)(self - pool.workers));
    atomic_store_explicit(&self->phase, IDLE, memory_order_release);
  }
  return NULL;
}

static void forget_workers(void) {
  pool.started = 0;
  atomic_store(&pool.in_use, false);
  atomic_store(&pool.lone_callers, 0);
}

__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

static int count_cores(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}

/* Returns how many threads there are, the caller included, which may be fewer than wanted. */
static int start_workers(int threads) {
  while (pool.started + 1 < threads) {
    atomic_store(&pool.cores, count_cores());
    worker *next = &pool.workers[pool.started + 1];
    *next = (worker){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    /* Signals belong to the application's threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, next);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) return pool.started + 1;
    pthread_detach(thread);
    pool.started++;
  }
  return threads;
}

static void offer(worker *other) {
  atomic_store(&other->phase, OFFERED);
  if (!atomic_load(&other->asleep)) return;
  pthread_mutex_lock(&other->lock);
  atomic_store(&other->asleep, false);
  pthread_cond_signal(&other->wake);
  pthread_mutex_unlock(&other->lock);
}

static void collect(worker *other) {
  if (atomic_compare_exchange_strong(&other->phase, &(int){OFFERED}, IDLE)) return;
  for (int spin = 1; atomic_load_explicit(&other->phase, memory_order_acquire) != IDLE; spin++)
    if (spin % 1024) pass_time(pool.workers);
    else sched_yield(); /* it may be waiting for this very core */
}

void run_streaming_tasks(task_function function, const void *job, int64_t count, int threads,
                         streamed_input input) {
  threads = (int)smaller(threads, count);
  const bool is_worth_sharing = threads > 1;
  if (is_worth_sharing) threads = (int)smaller(threads, spare_cores());
  if (threads < 2 || atomic_exchange_explicit(&pool.in_use, true, memory_order_acquire)) {
    if (is_worth_sharing) atomic_fetch_add_explicit(&pool.lone_callers, 1, memory_order_relaxed);
    for (int64_t task = 0; task < count; task++) function(job, task, 0);
    if (is_worth_sharing) atomic_fetch_sub_explicit(&pool.lone_callers, 1, memory_order_relaxed);
    return;
  }
  pool.threads = threads = start_workers(threads);
  pool.function = function;
  pool.job = job;
  pool.upcoming = input.data ? predict_after(input) : input;
  for (int i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.workers[i].next_task, count * i / threads, memory_order_relaxed);
    pool.workers[i].end_task = count * (i + 1) / threads;
  }
  for (int i = 1; i < threads; i++) offer(&pool.workers[i]);
  drain_tasks(0);
  for (int i = 1; i < threads; i++) collect(&pool.workers[i]);
  atomic_store_explicit(&pool.in_use, false, memory_order_release);
}

void run_tasks(task_function function, const void *job, int64_t count, int threads) {
  run_streaming_tasks(function, job, count, threads, (streamed_input){0});
}
