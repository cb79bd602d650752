#define _XOPEN_SOURCE 700
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "run_log.h"

typedef struct {
  int32_t device;
  uintptr_t address;
  int64_t id;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static int64_t next_id = 1;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void prepare(void) {
  pthread_atfork(take_lock, give_lock, give_lock);
}

static int compare(const void *first, const void *second) {
  const entry *a = first, *b = second;
  if (a->device != b->device) return a->device < b->device ? -1 : 1;
  return (a->address > b->address) - (a->address < b->address);
}

int64_t og_new_tensor_ids(int64_t count) {
  return __atomic_fetch_add(&next_id, count, __ATOMIC_RELAXED);
}

void og_set_tensor_id(int32_t device, uintptr_t address, int64_t id) {
  entry key = {device, address, id};
  take_lock();
  entry **found = tfind(&key, &tree, compare), *old = found ? *found : NULL;
  if (old) tdelete(old, &tree, compare);
  free(old);
  entry *made = id ? malloc(sizeof *made) : NULL;
  if (made) *made = key;
  if (made && !tsearch(made, &tree, compare)) free(made);
  give_lock();
}

int64_t og_tensor_id_at(int32_t device, uintptr_t address) {
  take_lock();
  entry **found = tfind(&(entry){device, address, 0}, &tree, compare);
  int64_t id = found ? (*found)->id : 0;
  give_lock();
  return id;
}
