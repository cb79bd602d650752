/* Forming a program's chains, and fitting them to operands that are larger than the caches. */
#include <string.h>

#include "program.h"

/* Whether anything needs `step`'s result, beyond the next instruction's having it in hand. */
static bool must_keep(const program *self, const instruction *step, bool is_handed_on) {
  const int result = step->registers[0];
  if (result < self->operands) return true;
  for (const instruction *later = step + 1; later < self->code + self->length; later++) {
    for (int k = later == step + 1 && is_handed_on ? 2 : 1; k <= later->arity; k++)
      if (later->registers[k] == result) return true;
    if (later->registers[0] == result) break;
  }
  return false;
}

static void add_link(chain *self, const link_entry *entry, const uint8_t *registers, int count,
                     bool writes) {
  chain_link *link = &self->links[self->length++];
  *link = (chain_link){entry->rest, entry, {self->registers[0], self->registers[0]}};
  for (int k = 0; k < count; k++) {
    int place = 0;
    while (place < self->register_count && self->registers[place] != registers[k]) place++;
    self->register_count += place == self->register_count;
    self->registers[place] = link->registers[k] = registers[k];
    self->written |= (uint32_t)writes << place;
  }
}

static bool can_join(const program *self, const chain *so_far, const instruction *step) {
  return step < self->code + self->length && step->link && !step->one_column &&
         so_far->register_count + 2 * (1 + MAX_ARITY) <= MOST_CHAIN_REGISTERS &&
         so_far->length + 2 * LINKS_PER_INSTRUCTION <= MOST_LINKS;
}

/* Returns how many instructions it took. */
static int form_chain(const program *self, instruction *first, chain *made) {
  instruction *step = first;
  for (bool is_in_hand = true, goes_on = true; goes_on; step++) {
    goes_on = can_join(self, made, step + 1);
    if (!is_in_hand) add_link(made, &self->chains->take, &step->registers[1], 1, false);
    add_link(made, step->link, &step->registers[2], step->arity - 1, false);
    is_in_hand = goes_on && step[1].registers[1] == step->registers[0];
    step->is_kept = !goes_on || must_keep(self, step, is_in_hand);
    if (step->is_kept)
      add_link(made, goes_on ? &self->chains->keep : &self->chains->keep_last, step->registers, 1,
               true);
  }
  return (int)(step - first);
}

void form_chains(program *self, chain *chains, chain_link *links) {
  for (instruction *step = self->code; step < self->code + self->length;
       step += larger(1, step->chain_length)) {
    *chains = (chain){.links = links, .register_count = 1, .registers = {step->registers[1]}};
    if (!can_join(self, chains, step)) continue;
    step->chain_length = form_chain(self, step, chains);
    chains->first_passing = step->chain_length == self->length ? self->operands : MAX_REGISTERS;
    links += chains->length;
    step->chain = chains++;
  }
}

void program_prefetch(program *self, int operand, int64_t ahead, int least_cost) {
  chain *costliest = NULL;
  int most = least_cost - 1;
  for (const instruction *step = self->code; step < self->code + self->length; step++) {
    int cost = 0;
    for (int k = 0; k < larger(step->chain_length, step->summed_length); k++) cost += step[k].cost;
    if (step->chain && cost > most) most = cost, costliest = step->chain;
  }
  if (!costliest || costliest->stream_count == MOST_STREAMS) return;
  costliest->streams[costliest->stream_count++] = (chain_stream){ahead, (uint8_t)operand};
}

bool program_write_uncached(program *self, int operand) {
  const instruction *last = self->code + self->length;
  for (const instruction *step = self->code; step < last; step++) {
    if (step + step->chain_length != last || last[-1].registers[0] != operand) continue;
    step->chain->links[step->chain->length - 1].entry = &self->chains->keep_last_uncached;
    return step->chain->writes_uncached = true;
  }
  return false;
}
