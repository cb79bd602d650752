/* The interpreter of fused programs. It runs each instruction on a whole tile that stays in L1.
 *
 * The attribute "functions" names each instruction's tile function, separated by spaces. "code"
 * has six integers for each: whether its result has one column, its result register, and four
 * argument registers. The first registers are the operands in memory; the others are scratch. */
#ifndef OPGRAPH_CPU_PROGRAM_H
#define OPGRAPH_CPU_PROGRAM_H

#include "chain.h"
#include "nest.h"

enum { MAX_REGISTERS = 256, TILE_ELEMENTS = 1024 };
enum { LINKS_PER_INSTRUCTION = 3 }; /* take, compute and keep */

typedef struct {
  tile_function run;
  int64_t scratch_offset;
  uint8_t registers[1 + MAX_ARITY];
  uint8_t arity;
  uint8_t result_size;
  bool one_column;
  bool reduces;
  int cost;
  const tile_entry *with_sum; /* does it and what follows, up to a sum of the result; or NULL */
  int summed_length;          /* how many instructions that is */
  const link_entry *link;     /* NULL if it cannot be part of a chain */
  chain *chain;               /* that starts here, or NULL */
  int chain_length;           /* in instructions */
  bool is_kept;               /* whether its chain stores the result */
} instruction;

typedef struct {
  int operands;
  int length;
  int cost;
  bool needs_whole_rows;
  bool has_wide_scratch;
  instruction *code;
  const chain_functions *chains;
} program;

/* The tile function that a text attribute names, or NULL. */
tile_function named_function(const cpu_isa *isa, const og_node *node, const char *name);

/* The room that a node's instructions need, which the kernel allocates after itself. */
size_t program_bytes(const og_node *node);

og_status program_load(program *self, const cpu_isa *isa, const og_node *node, int operands,
                       instruction *code);

/* The last part of loading. There is room for a chain and its links for each instruction. */
void form_chains(program *self, chain *chains, chain_link *links);

static inline bool program_is_one_chain(const program *self) {
  return self->length && self->code->chain_length == self->length;
}

/* Have the costliest chain prefetch an operand, `ahead` bytes beyond where it is working.
 * It must cost at least `least_cost`. */
void program_prefetch(program *self, int operand, int64_t ahead, int least_cost);

/* Have an output written past the caches, if that is possible. See `publish` in chain.h. */
bool program_write_uncached(program *self, int operand);

/* Lay the scratch registers out for tiles up to this size. Returns their bytes. */
int64_t program_reserve(program *self, int64_t rows, int64_t columns);

/* `views` has room for MAX_REGISTERS, and holds the operands'. */
void program_run(const program *self, int64_t rows, int64_t columns, tile_view *views,
                 char *scratch);

#endif
