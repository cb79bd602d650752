#define _GNU_SOURCE
#include "log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "backlog.h"
#include "filling.h"
#include "ring.h"

enum { BYTES_PER_EVENT = 512, MOST_TEXT_BYTES = 1 << 21, HUGE_PAGE = 2 << 20, PATIENCE_MS = 1000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work, has_written;
static int32_t current_session, sessions;
static backlog deferred;
static _Thread_local int64_t thread_id;

static struct {
  ring ring;
  int64_t taken, written; /* bytes of the ring, ever */
  int64_t promised;       /* to the deferred texts */
  int64_t waiting, most_events, flush_ms;
  bool is_urgent, is_stalled;
  og_log_counts counts;
  sink sink;
  pthread_t writer;
  filling filling;
} state;

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static struct timespec after_ms(int64_t ms) {
  int64_t ns = now_ns() + ms % 1000 * 1000000;
  return (struct timespec){ms / 1000 + ns / 1000000000, ns % 1000000000};
}

static void wake_writer(void) {
  if (!state.is_urgent) pthread_cond_signal(&has_work);
  state.is_urgent = true;
}

static stamp stamp_now(void) {
  if (!thread_id) thread_id = syscall(SYS_gettid);
  return (stamp){now_ns(), thread_id};
}

static void append(const og_text *parts, int32_t count, stamp stamp, const int64_t *values) {
  state.filling.timestamp_ns = stamp.timestamp_ns;
  state.filling.thread_id = stamp.thread_id;
  state.filling.values = values;
  char *start = ring_room(&state.ring, state.taken), *end = start;
  for (int32_t i = 0; i < count; i++) end = fill(end, &parts[i], &state.filling);
  ring_wrap(&state.ring, end);
  state.taken += end - start;
}

static void fill_deferred(void) {
  backlog_empty(&deferred, append);
  state.promised = 0;
}

static void write_waiting(void) {
  fill_deferred();
  int64_t end = state.taken, lines = state.waiting;
  pthread_mutex_unlock(&lock);
  int64_t lost = ring_write(&state.ring, state.written, end, &state.sink);
  pthread_mutex_lock(&lock);
  state.written = end;
  state.waiting -= lines;
  state.counts.logged += lines - lost;
  state.counts.dropped += lost;
  state.is_stalled = false;
  pthread_cond_broadcast(&has_written);
}

static void *run_writer(void *unused) {
  pthread_mutex_lock(&lock);
  while (current_session || state.waiting) {
    struct timespec due = after_ms(state.flush_ms);
    while (current_session && !state.is_urgent && !pthread_cond_timedwait(&has_work, &lock, &due)) {
    }
    state.is_urgent = false;
    if (state.waiting) write_waiting();
  }
  pthread_mutex_unlock(&lock);
  return unused;
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

static void make_conditions(void) {
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&has_work, &monotonic);
  pthread_cond_init(&has_written, &monotonic);
}

/* The child has no writer, and what was waiting is the parent's to write. */
static void close_in_child(void) {
  current_session = 0;
  thread_id = state.waiting = 0;
  state.written = state.taken;
  backlog_empty(&deferred, NULL);
  make_conditions();
  give_lock();
}

__attribute__((constructor)) static void prepare(void) {
  make_conditions();
  pthread_atfork(take_lock, give_lock, close_in_child);
}

int og_log_open(int file, const char *prefix, int64_t most_events, int64_t flush_ms,
                int is_mid_line) {
  struct stat facts;
  if (fstat(file, &facts)) return errno;
  ring ring = {.capacity = most_events * BYTES_PER_EVENT + MOST_TEXT_BYTES};
  if (posix_memalign((void **)&ring.bytes, HUGE_PAGE, (size_t)(ring.capacity + MOST_TEXT_BYTES)))
    return ENOMEM;
  madvise(ring.bytes, (size_t)ring.capacity, MADV_HUGEPAGE);
  take_lock();
  free(state.ring.bytes);
  state = (__typeof__(state)){
      .ring = ring,
      .most_events = most_events,
      .flush_ms = flush_ms,
      .sink = {file, S_ISREG(facts.st_mode), is_mid_line},
      .filling = {.process_id = getpid()},
  };
  snprintf(state.filling.prefix, sizeof state.filling.prefix, "%s", prefix);
  sigset_t all, previous; /* so that a closed pipe or a size limit is only a failed write */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int error = pthread_create(&state.writer, NULL, run_writer, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (!error) __atomic_store_n(&current_session, ++sessions, __ATOMIC_RELEASE);
  give_lock();
  return error;
}

int32_t og_log_session(void) { return __atomic_load_n(&current_session, __ATOMIC_ACQUIRE); }

static int64_t waiting_bytes(void) { return state.taken + state.promised - state.written; }

static bool has_room(int64_t lines, size_t bytes) {
  if (state.waiting && state.waiting + lines > state.most_events) return false;
  return waiting_bytes() + (int64_t)bytes <= state.ring.capacity;
}

/* A writer that has once kept a caller waiting too long delays nobody until it has moved on. */
static bool wait_for_room(int32_t session, int64_t lines, size_t bytes) {
  while (session == current_session && !has_room(lines, bytes)) {
    if (state.is_stalled) return false;
    struct timespec due = after_ms(PATIENCE_MS);
    wake_writer();
    if (pthread_cond_timedwait(&has_written, &lock, &due)) state.is_stalled = true;
  }
  return true;
}

/* Count the lines as waiting, or else as dropped. */
static bool admit(int32_t session, int64_t lines, size_t bytes) {
  bool fits = bytes <= MOST_TEXT_BYTES && wait_for_room(session, lines, bytes);
  if (session != current_session) return false;
  if (!fits) {
    fill_deferred();
    state.counts.dropped += lines;
    state.filling.correlation_id += lines; /* the gap shows a reader where */
    return false;
  }
  state.waiting += lines;
  if (2 * state.waiting >= state.most_events || 2 * waiting_bytes() >= state.ring.capacity)
    wake_writer();
  return true;
}

void og_log_write(int32_t session, const og_text *parts, int32_t count, const int64_t *values) {
  int64_t lines = 0;
  size_t bytes = 0;
  for (int32_t i = 0; i < count; i++)
    lines += parts[i].lines, bytes += most_filled_bytes(&parts[i]);
  take_lock();
  if (session && admit(session, lines, bytes)) {
    fill_deferred();
    append(parts, count, stamp_now(), values);
  }
  give_lock();
}

void og_log_defer(int32_t session, const og_text *text, og_values *values, int32_t changed) {
  if (!text->lines) return;
  size_t bytes = most_filled_bytes(text);
  take_lock();
  if (admit(session, text->lines, bytes)) {
    stamp now = stamp_now();
    if (backlog_add(&deferred, text, now, values, changed)) {
      state.promised += (int64_t)bytes;
    } else {
      fill_deferred();
      append(text, 1, now, values->items);
    }
  }
  give_lock();
}

void og_log_fill(void) {
  take_lock();
  fill_deferred();
  give_lock();
}

og_log_counts og_log_flush(void) {
  take_lock();
  fill_deferred();
  for (int64_t end = state.taken, session = sessions; state.written < end && session == sessions;) {
    wake_writer();
    pthread_cond_wait(&has_written, &lock);
  }
  og_log_counts counts = state.counts;
  give_lock();
  return counts;
}

og_log_counts og_log_close(og_text closing) {
  take_lock();
  __atomic_store_n(&current_session, 0, __ATOMIC_RELEASE);
  wake_writer();
  give_lock();
  pthread_join(state.writer, NULL);
  take_lock();
  og_log_counts counts = state.counts;
  int64_t values[] = {counts.logged, counts.dropped};
  append(&closing, 1, stamp_now(), values);
  state.waiting = closing.lines;
  write_waiting();
  state.counts = counts;
  give_lock();
  return counts;
}

int64_t og_log_history(char *to, int64_t most_bytes) {
  take_lock();
  fill_deferred();
  int64_t intact = state.ring.capacity - SPELLING_BYTES; /* `fill` may spoil the oldest bytes */
  int64_t size = state.taken && state.taken > intact ? intact : state.taken;
  if (size > most_bytes) size = most_bytes;
  if (to && size) ring_get(&state.ring, state.taken - size, to, size);
  give_lock();
  return size;
}
