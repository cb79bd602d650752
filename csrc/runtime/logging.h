/* The executor's calls into the log. All but the first two need `execution->is_logging`. */
#ifndef OPGRAPH_LOGGING_H
#define OPGRAPH_LOGGING_H

#include <stdbool.h>

#include "executor.h"

bool log_needs_set_up(const og_execution *execution);
void log_run_begin(og_execution *execution);

/* Around the calls into a step's kernel, whose reports then name it. */
void log_enter_kernel(og_execution *execution, int32_t step, bool is_capturing);
void log_leave_kernel(og_execution *execution, bool has_succeeded);

void log_replay(og_execution *execution);
void log_copies(og_execution *execution, og_direction direction, const og_stream *stream);
void log_order(og_execution *execution, const og_stream *leader, const og_stream *waiter,
               void *event);
void log_synchronize(og_execution *execution, const og_stream *stream);

/* The og_observer that every library is given. */
void log_activity(const og_activity *activity);

#endif
