#include "filling.h"

#include <string.h>

enum { MOST_BYTES_OF_IDS = 192 };

#define PUT_LITERAL(to, literal) put(to, literal, sizeof(literal) - 1)
#define TEN_PAIRS(tens) \
  tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

static char *put(char *to, const char *bytes, size_t size) {
  return (char *)memcpy(to, bytes, size) + size;
}

static char *put_decimal(char *to, int64_t signed_number) {
  static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3")
      TEN_PAIRS("4") TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");
  uint64_t number = signed_number < 0 ? -(uint64_t)signed_number : (uint64_t)signed_number;
  if (signed_number < 0) *to++ = '-';
  char *end = to + 1;
  for (uint64_t power = 10; power <= number; power *= 10) end++;
  char *at = end;
  for (; number >= 10; number /= 100) memcpy(at -= 2, pairs + number % 100 * 2, 2);
  if (at > to) *to = (char)('0' + number);
  return end;
}

static char *put_hex(char *to, uint64_t number) {
  for (int shift = (63 - __builtin_clzll(number | 1)) / 4 * 4; shift >= 0; shift -= 4)
    *to++ = "0123456789abcdef"[number >> shift & 15];
  return to;
}

static char *put_repeated(char *to, int64_t number, spelling *last) {
  if (!last->size || last->number != number) {
    last->number = number;
    last->size = (size_t)(put_decimal(last->digits, number) - last->digits);
  }
  return (char *)memcpy(to, last->digits, SPELLING_BYTES) + last->size;
}

static char *fill_hole(char *to, const char *hole, filling *with) {
  if (hole[1] == OG_HOLE_OPENING) {
    if (with->prefix[0]) to = put(to, with->prefix, strlen(with->prefix));
    return put_repeated(PUT_LITERAL(to, "{\"timestamp_ns\":"), with->timestamp_ns,
                        &with->timestamp);
  }
  if (hole[1] == OG_HOLE_IDENTITY) {
    to = put_decimal(PUT_LITERAL(to, ",\"correlation_id\":"), with->correlation_id++);
    to = put_repeated(PUT_LITERAL(to, ",\"thread_id\":"), with->thread_id, &with->thread);
    return put_repeated(PUT_LITERAL(to, ",\"process_id\":"), with->process_id, &with->process);
  }
  int32_t index;
  int64_t offset;
  memcpy(&index, hole + 2, sizeof index);
  memcpy(&offset, hole + 2 + sizeof index, sizeof offset);
  int64_t value = with->values[index] + offset;
  if (hole[1] == OG_HOLE_HEX)
    return PUT_LITERAL(put_hex(PUT_LITERAL(to, "\"0x"), (uint64_t)value), "\"");
  if (index < REMEMBERED_VALUES) return put_repeated(to, value, &with->first_values[index]);
  return put_decimal(to, value);
}

/* No number is twice as long as its hole. */
size_t most_filled_bytes(const og_text *text) {
  return (size_t)(2 * text->size + text->lines * (MOST_PREFIX_BYTES + MOST_BYTES_OF_IDS) +
                  SPELLING_BYTES);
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
