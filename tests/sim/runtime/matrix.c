/* The 16 x 16 matrix instructions, with the hardware's own lane layouts: nothing here comes from the tile
 * headers. Lane l holds part of row l % 16 of a, and of column l % 16 of b and of the sums; l / 16 is its
 * group. */
#include "tests/sim/runtime/block.h"

struct layout {
    int wave, depth;
    int elements;       /* of an operand, in a lane */
    int k_run;          /* a group holds this many k in a row, then the next group does */
    int row_run;        /* likewise for the rows of the sums */
    bool halves_repeat; /* both groups hold every k, and must agree */
};

static const struct layout MFMA_16 = {.wave = 64, .depth = 16, .elements = 4, .k_run = 4, .row_run = 4};
static const struct layout MFMA_32 = {.wave = 64, .depth = 32, .elements = 8, .k_run = 8, .row_run = 4};
static const struct layout MFMA_64 = {.wave = 64, .depth = 64, .elements = 16, .k_run = 16, .row_run = 4};
static const struct layout GFX11 = {
    .wave = 32, .depth = 16, .elements = 16, .k_run = 16, .row_run = 1, .halves_repeat = true};
static const struct layout GFX12 = {.wave = 32, .depth = 16, .elements = 8, .k_run = 4, .row_run = 8};
static const struct layout GFX12_BYTES = {.wave = 32, .depth = 16, .elements = 8, .k_run = 8, .row_run = 8};
static const struct layout GFX1250_BYTES = {
    .wave = 32, .depth = 64, .elements = 32, .k_run = 8, .row_run = 8};
static const struct layout GFX1250 = {.wave = 32, .depth = 32, .elements = 16, .k_run = 8, .row_run = 8};

/* With the layout a constant, each instruction's loops become straight vector code. */
#define SPECIALISED static inline __attribute__((always_inline))

typedef float half_row __attribute__((vector_size(MATRIX_SIZE / 2 * sizeof(float)), may_alias));

/* Where a wave's operand has element k of a line. */
SPECIALISED int place_of(const struct layout *layout, int line, int k) {
    int groups = layout->wave / MATRIX_SIZE, run = k / layout->k_run;
    int lane = run % groups * MATRIX_SIZE + line;
    return lane * layout->elements + run / groups * layout->k_run + k % layout->k_run;
}

SPECIALISED void check_halves(const struct layout *layout, const void *operand) {
    size_t half = (size_t)layout->elements * MATRIX_SIZE * sizeof(float);
    if (layout->halves_repeat && memcmp(operand, (const char *)operand + half, half) != 0)
        sim_fault("lanes 16 to 31 of a matrix operand do not repeat lanes 0 to 15");
}

SPECIALISED void multiply(const struct layout *layout, struct block *block) {
    enum {
        BAND = 4,
        MAX_DEPTH = 64
    };
    if (block->kernel->wave != layout->wave)
        sim_fault("the matrix instruction is for another wave size");
    check_halves(layout, block->a);
    check_halves(layout, block->b);
    half_row b[MAX_DEPTH][2];
#pragma GCC unroll 32
    for (int k = 0; k < layout->depth; k++)
        for (int col = 0; col < MATRIX_SIZE; col++)
            b[k][col / 8][col % 8] = block->b[place_of(layout, col, k)];
    for (int row = 0; row < MATRIX_SIZE; row += BAND) {
        half_row sums[BAND][2] = {{{0}}};
#pragma GCC unroll 32
        for (int k = 0; k < layout->depth; k++)
            for (int i = 0; i < 2 * BAND; i++)
                sums[i / 2][i % 2] += block->a[place_of(layout, row + i / 2, k)] * b[k][i % 2];
        memcpy(block->product[row], sums, sizeof sums);
    }
}

SPECIALISED void add_share(const struct block *block, int groups, int row_run, float *sums) {
    int group = block->lane / MATRIX_SIZE, col = block->lane % MATRIX_SIZE;
    for (int i = 0; i < MATRIX_SIZE / groups; i++)
        sums[i] += block->product[(i / row_run * groups + group) * row_run + i % row_run][col];
}

SPECIALISED void execute(const struct layout *layout, const struct meeting *meeting, const float *a,
                         const float *b, float *sums) {
    struct block *block = block_current();
    size_t first = (size_t)block->lane * (size_t)layout->elements,
           size = (size_t)layout->elements * sizeof(float);
    memcpy(block->a + first, a, size);
    memcpy(block->b + first, b, size);
    block_meet(block, meeting);
    if (block->has_wrong_layout) /* no instruction has runs of two rows */
        add_share(block, layout->wave / MATRIX_SIZE, 2, sums);
    else
        add_share(block, layout->wave / MATRIX_SIZE, layout->row_run, sums);
}

#define INSTRUCTION(name, layout)                                                                            \
    static void complete_##name(struct block *block) {                                                       \
        multiply(&(layout), block);                                                                          \
    }                                                                                                        \
    void sim_##name(const float *a, const float *b, float *sums) {                                           \
        static const struct meeting MEETING = {#name, complete_##name};                                      \
        execute(&(layout), &MEETING, a, b, sums);                                                            \
    }

INSTRUCTION(mfma_16, MFMA_16)
INSTRUCTION(mfma_32, MFMA_32)
INSTRUCTION(mfma_64, MFMA_64)
INSTRUCTION(wmma_gfx11, GFX11)
INSTRUCTION(wmma_gfx12, GFX12)
INSTRUCTION(wmma_gfx12_bytes, GFX12_BYTES)
INSTRUCTION(wmma_gfx1250, GFX1250)
INSTRUCTION(wmma_gfx1250_bytes, GFX1250_BYTES)
