#include "program.h"

#include <string.h>

enum { FIELDS = 2 + MAX_ARITY, LONG_ROW = 256, SHORTEST_PAIRED_ROW = 16, LONGEST_PAIRING = 3 };

static bool is_named(const char *own, const char *name, size_t length) {
  return own[0] == name[0] && strncmp(own, name, length) == 0 && !own[length];
}

static const link_entry *find_link(const cpu_isa *isa, const char *name, size_t length) {
  for (const link_entry *entry = isa->chains->links; entry->name; entry++)
    if (entry->rest && is_named(entry->name, name, length)) return entry;
  return NULL;
}

static const tile_entry *find_function(const cpu_isa *isa, const char *name, size_t length) {
  for (const tile_entry *const *table = isa->tables; *table; table++)
    for (const tile_entry *entry = *table; entry->name; entry++)
      if (is_named(entry->name, name, length)) return entry;
  return NULL;
}

tile_function named_function(const cpu_isa *isa, const og_node *node, const char *name) {
  const char *text = og_text(node->attributes, name, "");
  const tile_entry *entry = find_function(isa, text, strlen(text));
  return entry ? entry->run : NULL;
}

size_t program_bytes(const og_node *node) {
  const og_attribute *code = og_find_attribute(node->attributes, "code");
  const size_t each =
      sizeof(instruction) + sizeof(chain) + LINKS_PER_INSTRUCTION * sizeof(chain_link);
  return code ? (size_t)(code->count / FIELDS) * each : 0;
}

/* Look for a function that ends with the reduction `last`. `names` go back from its own. */
static void find_paired_sum(const cpu_isa *isa, instruction *code, int last, const char **names,
                            const char *end) {
  for (int length = 2; length <= LONGEST_PAIRING && length <= last + 1; length++) {
    instruction *first = &code[last + 1 - length];
    /* Only one result is stored, so each must overwrite the one before. */
    const int result = first->registers[0];
    if (first->one_column || first[1].registers[1] != result || code[last].registers[1] != result)
      return;
    const tile_entry *all =
        find_function(isa, names[length - 1], (size_t)(end - names[length - 1]));
    if (all) first->with_sum = all, first->summed_length = length;
  }
}

og_status program_load(program *self, const cpu_isa *isa, const og_node *node, int operands,
                       instruction *code) {
  const og_attribute *numbers = og_find_attribute(node->attributes, "code");
  const char *name = og_text(node->attributes, "functions", NULL);
  if (!numbers || !name)
    return og_fail(OG_FAILED, "expected the attributes 'code' and 'functions'");
  *self = (program){.operands = operands,
                    .length = (int)(numbers->count / FIELDS),
                    .code = code,
                    .chains = isa->chains};
  const char *names[LONGEST_PAIRING] = {0};
  for (int i = 0; i < self->length; i++) {
    const int64_t *fields = numbers->integers + i * FIELDS;
    const size_t length = strcspn(name, " ");
    const tile_entry *entry = find_function(isa, name, length);
    if (!entry) return og_fail(OG_FAILED, "there is no function called '%.*s'", (int)length, name);
    code[i] = (instruction){.run = entry->run,
                            .arity = (uint8_t)entry->arity,
                            .result_size = (uint8_t)entry->result_size,
                            .one_column = fields[0],
                            .reduces = entry->reduces,
                            .cost = entry->cost,
                            .link = find_link(isa, name, length)};
    for (int k = 0; k <= MAX_ARITY; k++) {
      if (fields[k + 1] < 0 || fields[k + 1] >= MAX_REGISTERS)
        return og_fail(OG_FAILED, "expected at most %d registers", MAX_REGISTERS);
      code[i].registers[k] = (uint8_t)fields[k + 1];
    }
    for (int k = LONGEST_PAIRING - 1; k >= 0; k--) names[k] = k ? names[k - 1] : name;
    if (entry->reduces) find_paired_sum(isa, code, i, names, name + length);
    name += length + (name[length] == ' ');
    self->cost += code[i].one_column && !entry->reduces ? 0 : entry->cost;
    self->needs_whole_rows |= code[i].one_column || entry->reduces;
    self->has_wide_scratch |= !code[i].one_column && fields[1] >= operands;
  }
  chain *chains = (chain *)(code + self->length);
  form_chains(self, chains, (chain_link *)(chains + self->length));
  return OG_OK;
}

int64_t program_reserve(program *self, int64_t rows, int64_t columns) {
  int64_t bytes[MAX_REGISTERS] = {0}, offsets[MAX_REGISTERS], total = 0;
  for (const instruction *step = self->code; step < self->code + self->length; step++) {
    int64_t *needed = &bytes[step->registers[0]];
    *needed = larger(*needed, rows * (step->one_column ? 1 : columns) * step->result_size);
  }
  for (int k = self->operands; k < MAX_REGISTERS; k++) {
    offsets[k] = total;
    total += round_up(bytes[k], CACHE_LINE);
  }
  for (instruction *step = self->code; step < self->code + self->length; step++)
    step->scratch_offset = step->registers[0] < self->operands ? -1 : offsets[step->registers[0]];
  return total;
}

/* Make the rows one long row where their strides allow, so that short ones fill vectors. */
static void run_on_rows(const instruction *step, int64_t rows, int64_t columns,
                        const tile_view **views) {
  if (step->one_column || columns == 1) {
    tile_view turned[1 + MAX_ARITY];
    for (int k = 0; k <= step->arity; k++) {
      turned[k] = (tile_view){views[k]->data, 0, views[k]->row};
      views[k] = &turned[k];
    }
    step->run(1, rows, views);
    return;
  }
  bool gapless = true;
  for (int k = 0; k <= step->arity; k++) gapless &= views[k]->row == views[k]->column * columns;
  step->run(gapless ? 1 : rows, gapless ? rows * columns : columns, views);
}

static void place_result(const instruction *step, int64_t columns, tile_view *views,
                         char *scratch) {
  if (step->scratch_offset < 0) return;
  const int64_t size = step->result_size;
  views[step->registers[0]] =
      (tile_view){scratch + step->scratch_offset, step->one_column ? size : columns * size,
                  step->one_column ? 0 : size};
}

static bool run_as_chain(const program *self, const instruction *first, int64_t rows,
                         int64_t columns, tile_view *views, char *scratch) {
  const chain *own = first->chain;
  if (!own || (columns == 1 && rows > 1)) return false;
  /* On long rows, one instruction is faster as its own loop. */
  if (first->chain_length == 1 && columns >= LONG_ROW && !own->stream_count &&
      !own->writes_uncached)
    return false;
  for (const instruction *step = first; step < first + first->chain_length; step++)
    if (step->is_kept) place_result(step, columns, views, scratch);
  return self->chains->run(own, rows, columns, views);
}

static bool run_with_sum(const instruction *step, int64_t rows, int64_t columns, tile_view *views,
                         char *scratch) {
  if (!step->with_sum || columns < SHORTEST_PAIRED_ROW) return false;
  const uint8_t *own = step->registers;
  if (views[own[1]].column != 4 || views[own[2]].column & ~4) return false;
  if (step->with_sum->arity == 2 && views[own[2]].column) return false;
  place_result(step, columns, views, scratch);
  if (views[own[0]].column != 4) return false;
  const instruction *sum = step + step->summed_length - 1;
  place_result(sum, columns, views, scratch);
  tile_view ahead[2];
  for (int k = 0; k < 2; k++) {
    const int count = step->chain ? step->chain->stream_count : 0;
    const chain_stream stream =
        count ? step->chain->streams[k ? count - 1 : 0] : (chain_stream){.operand = own[1]};
    ahead[k] = (tile_view){views[stream.operand].data + stream.ahead, views[stream.operand].row, 4};
  }
  step->with_sum->run(rows, columns,
                      (const tile_view *[]){&views[sum->registers[0]], &views[own[0]],
                                            &views[own[1]], &views[own[2]], &ahead[0], &ahead[1]});
  return true;
}

static void run_alone(const instruction *step, int64_t rows, int64_t columns, tile_view *views,
                      char *scratch) {
  place_result(step, columns, views, scratch);
  const tile_view *own[1 + MAX_ARITY];
  for (int k = 0; k <= MAX_ARITY; k++) own[k] = &views[step->registers[k]];
  if (step->reduces) step->run(rows, columns, own);
  else if (rows == 1) step->run(1, step->one_column ? 1 : columns, own);
  else run_on_rows(step, rows, columns, own);
}

void program_run(const program *self, int64_t rows, int64_t columns, tile_view *views,
                 char *scratch) {
  const instruction *const end = self->code + self->length;
  for (const instruction *step = self->code; step < end;)
    if (run_with_sum(step, rows, columns, views, scratch)) step += step->summed_length;
    else if (run_as_chain(self, step, rows, columns, views, scratch)) step += step->chain_length;
    else run_alone(step++, rows, columns, views, scratch);
}
