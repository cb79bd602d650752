#define _GNU_SOURCE
#include "signals.h"

#include <unistd.h>

static const double POLL_SECONDS = 0.1, QUICK_SECONDS = 0.01;

/* Defined in runtime/signals.py. Says whether a handler raised. */
int og_run_signal_handlers(void);

void signals_begin_run(og_execution *execution) {
  execution->begun_at = execution->polled_at = og_seconds();
}

bool signal_handler_has_raised(og_execution *execution) {
  double now = og_seconds();
  if (now - execution->polled_at < POLL_SECONDS) return false;
  execution->polled_at = now;
  return gettid() == getpid() && og_run_signal_handlers(); /* no other thread has any to run */
}

/* Shapes decide a run's length, so one quick run spares all later ones the clock. */
void signals_end_run(og_execution *execution) {
  execution->is_quick = og_seconds() - execution->begun_at < QUICK_SECONDS;
}
