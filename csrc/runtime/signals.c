#define _GNU_SOURCE
#include "signals.h"

#include <unistd.h>

static const double POLL_SECONDS = 0.1, QUICK_SECONDS = 0.01;
static int (*run_handlers)(void);

void og_set_signal_poll(int (*poll)(void)) { run_handlers = poll; }

void signals_begin_run(og_execution *execution) {
  execution->begun_at = execution->polled_at = og_seconds();
}

bool signal_handler_has_raised(og_execution *execution) {
  double now = og_seconds();
  if (now - execution->polled_at < POLL_SECONDS) return false;
  execution->polled_at = now;
  return gettid() == getpid() && run_handlers(); /* no other thread has handlers to run */
}

/* Shapes decide a run's length, so one quick run spares all later ones the clock. */
void signals_end_run(og_execution *execution) {
  execution->is_quick = og_seconds() - execution->begun_at < QUICK_SECONDS;
}
