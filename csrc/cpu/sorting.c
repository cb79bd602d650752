#include "sorting.h"

#include "cpu.h"

enum { FEW_BITS = 8, MOST_BITS = 11, FEWEST_FOR_MOST_BITS = 4096, MOST_INSERTED = 48 };

/* Items have `size` bytes: a key, or a sort_entry. Each size gets code of its own. */
#define FOR_ANY_SIZE static inline __attribute__((always_inline))

FOR_ANY_SIZE uint64_t key_of(const char *items, int64_t place, int size) {
  return *(const uint64_t *)(items + place * size);
}

FOR_ANY_SIZE void sort_by_insertion(char *items, int64_t count, int size) {
  for (int64_t i = 1; i < count; i++) {
    sort_entry item;
    memcpy(&item, items + i * size, (size_t)size);
    int64_t place = i;
    for (; place > 0 && key_of(items, place - 1, size) > key_of((char *)&item, 0, size); place--)
      memcpy(items + place * size, items + (place - 1) * size, (size_t)size);
    memcpy(items + place * size, &item, (size_t)size);
  }
}

/* By the digits of each key's distance from the lowest. A pass also counts for the next one. */
FOR_ANY_SIZE char *sort_items(char *items, int64_t count, int size) {
  if (count <= MOST_INSERTED) {
    sort_by_insertion(items, count, size);
    return items;
  }
  uint64_t lowest = UINT64_MAX, highest = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint64_t key = key_of(items, i, size);
    lowest = key < lowest ? key : lowest, highest = key > highest ? key : highest;
  }
  const int64_t needed = 64 - __builtin_clzll((highest - lowest) | 1);
  const int64_t passes = divide_up(needed, count < FEWEST_FOR_MOST_BITS ? FEW_BITS : MOST_BITS);
  const int width = (int)divide_up(needed, passes);
  const uint64_t mask = (UINT64_C(1) << width) - 1;
  int64_t members[1 << MOST_BITS];
  char *places[1 << MOST_BITS], *spare = items + count * size;
  memset(members, 0, sizeof *members << width);
  for (int64_t i = 0; i < count; i++) members[(key_of(items, i, size) - lowest) & mask]++;
  for (int shift = 0; shift < needed; shift += width) {
    char *const sorted = spare;
    for (uint64_t digit = 0; digit <= mask; members[digit++] = 0)
      places[digit] = spare, spare += members[digit] * size;
    const bool is_last = shift + width >= needed;
    for (int64_t i = 0; i < count; i++) {
      const uint64_t digits = (key_of(items, i, size) - lowest) >> shift;
      char *const place = places[digits & mask];
      places[digits & mask] = place + size;
      memcpy(place, items + i * size, (size_t)size);
      if (!is_last) members[digits >> width & mask]++;
    }
    spare = items;
    items = sorted;
  }
  return items;
}

sort_entry *sort_entries(sort_entry *entries, int64_t count) {
  return (sort_entry *)sort_items((char *)entries, count, sizeof *entries);
}

uint64_t *sort_keys(uint64_t *keys, int64_t count) {
  return (uint64_t *)sort_items((char *)keys, count, sizeof *keys);
}
