/* A cell: one line of text that describes a call without its data, as in
 * `linear x=8x4096@bf16 w=6144x4096@bf16 act=gelu`. docs/cli.md has the syntax. Thread-safe. */
#ifndef KILN_MEASURE_CELL_H
#define KILN_MEASURE_CELL_H

#include "kernels/ops/call.h"

enum {
    CELL_TEXT_SIZE = 8192, /* holds any call's */
    CELL_MAX_LISTS = 3,
    CELL_MAX_RUNS = 64,
    CELL_ALIGNMENT = 16, /* a cell keeps each address modulo this */
};

/* The content that a cell gives an operand of indices. */
struct cell_list {
    int operand, run_count;
    struct cell_run {
        int32_t value, repeats;
        bool is_step; /* each entry is the one before plus `value` */
    } runs[CELL_MAX_RUNS];
};

/* Plain data: it may be copied. */
struct cell {
    /* It has passed call_check, and can be lowered. Its operands lie apart, at addresses below `size`. */
    struct call call;
    uint64_t size; /* a multiple of DEVICE_ALIGNMENT */
    struct cell_list lists[CELL_MAX_LISTS];
    int list_count;
};

/* Takes one cell, not a grid. Messages name the word at fault. */
bool cell_parse(const char *text, struct cell *cell, struct error *error);

/* Calls that differ only in where their operands lie get the same text, and it parses back to a call with the
 * same steps and keys. `call` has passed call_check, and its op is in OPS. Allocates nothing. */
void cell_format_call(const struct call *call, char text[CELL_TEXT_SIZE]);
/* The same, with the cell's lists. */
void cell_format(const struct cell *cell, char text[CELL_TEXT_SIZE]);

#endif
