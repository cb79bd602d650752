/* Python runs signal handlers only between bytecodes, so a long run lets it in between steps. */
#ifndef OPGRAPH_SIGNALS_H
#define OPGRAPH_SIGNALS_H

#include <stdbool.h>

#include "executor.h"

/* None of these is needed once the execution `is_quick`. */
void signals_begin_run(og_execution *execution);
bool signal_handler_has_raised(og_execution *execution);
void signals_end_run(og_execution *execution);

#endif
