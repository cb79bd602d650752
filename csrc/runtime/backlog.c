#include "backlog.h"

#include <stddef.h>
#include <string.h>

/* The first `count` values follow it. A run's first record has them all, and its later ones only
 * those that may have changed. */
typedef struct {
  const og_text *text;
  stamp stamp;
  int32_t all_values_at, count;
} record;

enum { RECORD_WORDS = sizeof(record) / sizeof(int64_t) };

bool backlog_add(backlog *backlog, const og_text *text, stamp stamp, og_values *values,
                 int32_t changed) {
  bool is_first = values->copied_in != backlog->emptyings + 1;
  int32_t count = is_first ? values->count : changed;
  int64_t at = backlog->used + RECORD_WORDS;
  if (at + count > BACKLOG_WORDS) return false;
  if (is_first) values->copied_in = backlog->emptyings + 1, values->copied_at = (int32_t)at;
  memcpy(backlog->words + backlog->used, &(record){text, stamp, values->copied_at, count},
         sizeof(record));
  if (count) memcpy(backlog->words + at, values->items, (size_t)count * sizeof(int64_t));
  backlog->used = at + count;
  return true;
}

void backlog_empty(backlog *backlog,
                   void (*take)(const og_text *, int32_t count, stamp, const int64_t *values)) {
  for (int64_t at = 0; take && at < backlog->used;) {
    record next;
    memcpy(&next, backlog->words + at, sizeof next);
    int64_t *values = backlog->words + next.all_values_at;
    memmove(values, backlog->words + at + RECORD_WORDS, (size_t)next.count * sizeof *values);
    take(next.text, 1, next.stamp, values);
    at += RECORD_WORDS + next.count;
  }
  backlog->used = 0;
  backlog->emptyings++;
}
