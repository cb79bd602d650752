/* Texts that have been logged and not yet filled. Between two kernels the caches are cold, and
 * filling there costs several times what it does for many runs at once. */
#ifndef OPGRAPH_BACKLOG_H
#define OPGRAPH_BACKLOG_H

#include <stdbool.h>

#include "log.h"

enum { BACKLOG_WORDS = 1 << 15 };

typedef struct {
  int64_t used, emptyings;
  int64_t words[BACKLOG_WORDS];
} backlog;

typedef struct {
  int64_t timestamp_ns, thread_id;
} stamp;

/* False if there is no room. */
bool backlog_add(backlog *backlog, const og_text *text, stamp stamp, og_values *values,
                 int32_t changed);

/* Give each text to `take`, in order, unless that is NULL. */
void backlog_empty(backlog *backlog,
                   void (*take)(const og_text *, int32_t count, stamp, const int64_t *values));

#endif
