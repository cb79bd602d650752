#include "sorting.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, MOST_INSERTED = 48 };

static void sort_by_insertion(sort_entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const sort_entry item = entries[i];
    int64_t place = i;
    for (; place > 0 && entries[place - 1].key > item.key; place--)
      entries[place] = entries[place - 1];
    entries[place] = item;
  }
}

static void sort_by_digit(const sort_entry *from, sort_entry *to, int64_t count, int shift) {
  int64_t places[DIGITS] = {0};
  for (int64_t i = 0; i < count; i++) places[(from[i].key >> shift) % DIGITS]++;
  for (int64_t digit = 0, start = 0; digit < DIGITS; digit++) {
    const int64_t members = places[digit];
    places[digit] = start;
    start += members;
  }
  for (int64_t i = 0; i < count; i++) to[places[(from[i].key >> shift) % DIGITS]++] = from[i];
}

sort_entry *sort_entries(sort_entry *entries, int64_t count) {
  if (count <= MOST_INSERTED) {
    sort_by_insertion(entries, count);
    return entries;
  }
  uint64_t varying = 0;
  for (int64_t i = 1; i < count; i++) varying |= entries[i].key ^ entries[0].key;
  sort_entry *spare = entries + count;
  for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
    if ((varying >> shift) % DIGITS == 0) continue;
    sort_entry *const sorted = spare;
    sort_by_digit(entries, sorted, count, shift);
    spare = entries;
    entries = sorted;
  }
  return entries;
}
