/* Filling the holes of an og_text. */
#ifndef OPGRAPH_FILLING_H
#define OPGRAPH_FILLING_H

#include <stddef.h>

#include "log.h"

enum { MOST_PREFIX_BYTES = 64, SPELLING_BYTES = 32, REMEMBERED_VALUES = 2 };

/* The digits of a number that most lines repeat. */
typedef struct {
  int64_t number;
  size_t size;
  char digits[SPELLING_BYTES];
} spelling;

typedef struct {
  char prefix[MOST_PREFIX_BYTES];
  int64_t timestamp_ns, process_id, thread_id;
  int64_t correlation_id; /* of the next line */
  const int64_t *values;  /* the first few change least */
  spelling timestamp, process, thread, first_values[REMEMBERED_VALUES];
} filling;

/* The room that `fill` needs, which is more than it fills. */
size_t most_filled_bytes(const og_text *text);

/* Returns the end of the filled text. */
char *fill(char *to, const og_text *text, filling *with);

#endif
