/* Filling the holes of an og_text. */
#ifndef OPGRAPH_FILLING_H
#define OPGRAPH_FILLING_H

#include <stddef.h>

#include "log.h"

enum { MOST_PREFIX_BYTES = 64 };

typedef struct {
  const char *prefix;
  int64_t timestamp_ns, process_id, thread_id;
  int64_t correlation_id; /* of the next line */
  const int64_t *values;
} filling;

size_t most_filled_bytes(const og_text *text);

/* Returns the end of what it wrote. */
char *fill(char *to, const og_text *text, filling *with);

#endif
