/* A chain is a run of float32 instructions that passes a bundle of vectors from link to link in
 * the processor's registers. Each link takes it as its first argument, and the rest from memory. */
#ifndef OPGRAPH_CPU_CHAIN_H
#define OPGRAPH_CPU_CHAIN_H

#include "isa.h"

enum { MOST_CHAIN_REGISTERS = 32, MOST_LINKS = 48, MOST_STREAMS = 8, LINK_OPERANDS = 2 };

/* Only vector/chains.c knows the true types. */
typedef void (*link_function)(void);

typedef struct {
  const char *name; /* of the tile function that does the same */
  /* For whole bundles. These test nothing: bit k of the index says that operand k is repeated. */
  link_function whole[1 << LINK_OPERANDS];
  link_function rest; /* for up to half a bundle, at the end of a row */
} link_entry;

typedef struct {
  link_function rest;
  const link_entry *entry;
  uint8_t registers[LINK_OPERANDS];
} chain_link;

/* An operand to prefetch, so many bytes beyond the elements in hand. */
typedef struct {
  int64_t ahead;
  uint8_t operand;
} chain_stream;

typedef struct {
  chain_link *links;
  int length, register_count, stream_count;
  uint8_t registers[MOST_CHAIN_REGISTERS]; /* all that it uses; it starts by taking the first */
  uint32_t written;                        /* a bit for each of those */
  int first_passing; /* registers from this one on are needed only within a bundle */
  bool writes_uncached;
  chain_stream streams[MOST_STREAMS];
} chain;

typedef struct chain_functions {
  /* Does nothing, and returns false, unless each register's rows are dense or one element. */
  bool (*run)(const chain *self, int64_t rows, int64_t columns, const tile_view *views);
  link_entry take, keep, keep_last;
  link_entry keep_last_uncached; /* other threads see its stores only after `publish` */
  void (*publish)(void);
  const link_entry *links; /* ends with a NULL name */
} chain_functions;

#endif
