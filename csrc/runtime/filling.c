#include "filling.h"

#include <string.h>

enum { MOST_DIGITS = 20, MOST_BYTES_OF_IDS = 192 };

#define PUT_LITERAL(to, literal) put(to, literal, sizeof(literal) - 1)

static char *put(char *to, const char *bytes, size_t size) {
  return (char *)memcpy(to, bytes, size) + size;
}

static inline char *put_digits(char *to, uint64_t number, unsigned base) {
  char digits[MOST_DIGITS], *end = digits + MOST_DIGITS, *first = end;
  do *--first = "0123456789abcdef"[number % base];
  while (number /= base);
  return put(to, first, (size_t)(end - first));
}

static char *put_decimal(char *to, int64_t number) {
  if (number < 0) *to++ = '-';
  return put_digits(to, number < 0 ? -(uint64_t)number : (uint64_t)number, 10);
}

static char *fill_hole(char *to, const char *hole, filling *with) {
  if (hole[1] == OG_HOLE_OPENING) {
    to = put(to, with->prefix, strlen(with->prefix));
    return put_decimal(PUT_LITERAL(to, "{\"timestamp_ns\":"), with->timestamp_ns);
  }
  if (hole[1] == OG_HOLE_IDENTITY) {
    to = put_decimal(PUT_LITERAL(to, ",\"correlation_id\":"), with->correlation_id++);
    to = put_decimal(PUT_LITERAL(to, ",\"thread_id\":"), with->thread_id);
    return put_decimal(PUT_LITERAL(to, ",\"process_id\":"), with->process_id);
  }
  int32_t index;
  int64_t offset;
  memcpy(&index, hole + 2, sizeof index);
  memcpy(&offset, hole + 2 + sizeof index, sizeof offset);
  int64_t value = with->values[index] + offset;
  if (hole[1] == OG_HOLE_DECIMAL) return put_decimal(to, value);
  return PUT_LITERAL(put_digits(PUT_LITERAL(to, "\"0x"), (uint64_t)value, 16), "\"");
}

/* No number is twice as long as its hole. */
size_t most_filled_bytes(const og_text *text) {
  return (size_t)(2 * text->size + text->lines * (MOST_PREFIX_BYTES + MOST_BYTES_OF_IDS));
}

char *fill(char *to, const og_text *text, filling *with) {
  for (const char *at = text->bytes, *end = at + text->size; at < end;) {
    const char *hole = memchr(at, OG_HOLE, (size_t)(end - at));
    if (!hole) return put(to, at, (size_t)(end - at));
    to = fill_hole(put(to, at, (size_t)(hole - at)), hole, with);
    at = hole + OG_HOLE_BYTES;
  }
  return to;
}
