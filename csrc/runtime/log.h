/* The telemetry log: one ring of text for the process, and the thread that writes it out. */
#ifndef OPGRAPH_LOG_H
#define OPGRAPH_LOG_H

#include <stdint.h>

/* A hole in a text is OG_HOLE, which JSON never holds, its kind, an int32 and an int64. */
enum {
  OG_HOLE = 1,
  OG_HOLE_BYTES = 14,
  OG_HOLE_OPENING = 2,  /* the line's prefix, its brace and its timestamp */
  OG_HOLE_IDENTITY = 3, /* the correlation, thread and process ids */
  OG_HOLE_DECIMAL = 4,  /* values[the int32] + the int64 */
  OG_HOLE_HEX = 5
};

/* Lines of JSON, or a part of one, made ahead so that logging is little more than a copy. */
typedef struct {
  const char *bytes;
  int64_t size;
  int64_t lines;
} og_text;

/* The values of one run. Whoever changes more than the first few must clear `copied_in`. */
typedef struct {
  int64_t *items;
  int32_t count, copied_at;
  int64_t copied_in;
} og_values;

typedef struct {
  int64_t logged, dropped;
} og_log_counts;

/* Start logging to `file`, which stays the caller's. Returns 0 or an errno. */
int og_log_open(int file, const char *prefix, int64_t most_events, int64_t flush_ms,
                int is_mid_line);

/* Write what is buffered, then `closing`, whose values are the two counts. */
og_log_counts og_log_close(og_text closing);

/* A new number for each og_log_open, or 0 while the log is closed. */
int32_t og_log_session(void);

/* Add the joined `parts`, unless `session` has ended. If the buffer is full they are dropped, once
 * the writer has been given a moment to catch up. */
void og_log_write(int32_t session, const og_text *parts, int32_t count, const int64_t *values);

/* og_log_write of a text that stays alive until the next og_log_fill, at little more than the cost
 * of a timestamp. Only the first `changed` values may differ from those of the last call. */
void og_log_defer(int32_t session, const og_text *text, og_values *values, int32_t changed);
void og_log_fill(void);

/* Return once everything added so far has been written or dropped. */
og_log_counts og_log_flush(void);

/* Copy the newest text, written or not, of which the first line may be cut. Returns its bytes.
 * With a NULL `to` it only measures. The text outlasts og_log_close. */
int64_t og_log_history(char *to, int64_t most_bytes);

#endif
