/* Any text as a cell or a grid. The text that kiln gives each accepted cell parses back to itself, and the
 * cell's operands lie inside its size. */
#include <stdlib.h>
#include <string.h>

#include "kernels/measure/grid.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"

enum {
    MOST_VISITS = 16
};

static bool check_cell(void *visits, const char *text, struct error *error) {
    static struct cell cell;
    static char first[CELL_TEXT_SIZE], second[CELL_TEXT_SIZE];
    if (++*(int *)visits > MOST_VISITS)
        return true;
    if (!cell_parse(text, &cell, error))
        return false;
    for (int i = 0; i < cell.call.op->operand_count; i++)
        if (tensor_present(&cell.call.operands[i]))
            require_inside(&cell.call.operands[i], 0, cell.size);
    cell_format(&cell, first);
    if (!cell_parse(first, &cell, error))
        break_promise("a cell's own text parses", error->message);
    cell_format(&cell, second);
    if (strcmp(first, second) != 0)
        break_promise("a cell has one text", first);
    return true;
}

static void check(const uint8_t *data, size_t size) {
    char *line = strndup((const char *)data, size);
    struct error error;
    require(line, "there is memory for a line");
    fuzz_count(grid_expand(line, "S=7", check_cell, &(int){0}, &error), &error);
    free(line);
}

static const char *const SAMPLES[] = {
    "linear x=3x23x520@f32:12000,521,1+4 w=520x600@f16 trans_w=n bias=23x600",
    "gemm a=MxK@{f64,c64} b=NxK c=MxN beta=1.5 trans_b=c M={1,70} N:K={3:4,2*3:4+1}",
    "linear x=520 w=Sx520:-520,1 act=gelu",
    "einsum a=3x70x120@f32 b=1x120x90 spec=...ij,...jk",
    "gemm_quant a=2x35x512 b=300x512@u4 b_scale=300x4 b_zero=300x4 b_block=1,128",
    "gemm_quant a=70x512@f32 b=300x512@q6_k",
    ("paged_attention q=63x4x32 k_cache=40x16x2x32 v_cache=40x16x2x32 block_table=5x10@i32 "
     "q_offsets=[0,+1*3,+0,+60] kv_lens=[150,1,77,0,160]"),
    "moe x=20x128 router_logits=20x16 w_gate_up=16x128x128 w_down=16x128x64 top_k=2",
    "{softmax,argmax} x=600x520 dim=0",
};

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    return distort_text(input, SAMPLES[number], distortions);
}

const struct fuzz_target cells_target = {
    "cells",        check,          seed,
    COUNT(SAMPLES), .rounds = 3000, .must_occur = {KILN_UNKNOWN_OP, KILN_BAD_SHAPE, KILN_BAD_DTYPE}};
