/* rope for one token: its sines and cosines first, then each head. */
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/simd/elementary.h"

typedef uint64_t vec_pairs __attribute__((vector_size(sizeof(vec))));

/* An entry for each pair, or for each column when interleaved: then the sines carry their sign. */
struct turns {
    float *cosines, *sines;
};

static void work_out_turns(const struct rope_problem *problem, const char *frequencies, int64_t stride,
                           float position, struct turns turns) {
    for (int64_t i = 0; i < problem->pairs; i += LANES) {
        float angles[LANES], cosines[LANES], sines[LANES];
        vec_store(KILN_F32, angles,
                  position * vec_gather(KILN_F32, frequencies + i * stride, stride, problem->pairs - i));
        turn_lanes(angles, cosines, sines);
        vec cosine = problem->scale * vec_load(KILN_F32, cosines),
            sine = problem->scale * vec_load(KILN_F32, sines);
        if (!problem->interleaved) {
            vec_store(KILN_F32, turns.cosines + i, cosine);
            vec_store(KILN_F32, turns.sines + i, sine);
            continue;
        }
        for (int lane = 0; lane < LANES; lane++) {
            int64_t column = 2 * (i + lane);
            turns.cosines[column] = turns.cosines[column + 1] = cosine[lane];
            turns.sines[column] = -sine[lane];
            turns.sines[column + 1] = sine[lane];
        }
    }
}

/* The columns of one head. */
struct line {
    char *start;
    int64_t stride;
    kiln_dtype dtype;
};

static struct line line_of(const struct walk_view *view, uint64_t address, int64_t head) {
    return (struct line){memory_at(address + (uint64_t)(head * view->strides[1])), view->strides[0],
                         view->dtype};
}

INLINE vec read_columns(struct line line, int64_t first, int64_t count) {
    return vec_gather(line.dtype, line.start + first * line.stride, line.stride, count);
}

INLINE void write_columns(struct line line, int64_t first, int64_t count, vec value) {
    vec_scatter(line.dtype, line.start + first * line.stride, line.stride, count, value);
}

INLINE void turn_halves(struct line x, struct line out, int64_t pairs, struct turns turns) {
    for (int64_t i = 0; i < pairs; i += LANES) {
        vec cosine = vec_load(KILN_F32, turns.cosines + i), sine = vec_load(KILN_F32, turns.sines + i);
        vec first = read_columns(x, i, pairs - i), second = read_columns(x, pairs + i, pairs - i);
        write_columns(out, i, pairs - i, vec_fma(first, cosine, -(second * sine)));
        write_columns(out, pairs + i, pairs - i, vec_fma(second, cosine, first * sine));
    }
}

INLINE void turn_neighbours(struct line x, struct line out, int64_t columns, struct turns turns) {
    for (int64_t i = 0; i < columns; i += LANES) {
        vec own = read_columns(x, i, columns - i), other = (vec)((vec_pairs)own << 32 | (vec_pairs)own >> 32);
        write_columns(
            out, i, columns - i,
            vec_fma(own, vec_load(KILN_F32, turns.cosines + i), other * vec_load(KILN_F32, turns.sines + i)));
    }
}

void ISA_SYMBOL(rope_heads)(const struct rope_problem *problem, const float *frequencies,
                            const uint64_t addresses[WALK_VIEWS], int64_t heads, void *workspace) {
    const struct walk_view *views = problem->walk.views;
    const void *place = memory_at(addresses[WALK_B]);
    float position =
        views[WALK_B].dtype == KILN_I64 ? (float)*(const int64_t *)place : (float)*(const int32_t *)place;
    const int64_t pairs = problem->pairs;
    const struct turns turns = {workspace, (float *)workspace + 2 * (pairs / LANES + 1) * LANES};
    if (problem->frequencies)
        work_out_turns(problem, memory_at(problem->frequencies), problem->frequency_stride, position, turns);
    else
        work_out_turns(problem, (const char *)frequencies, sizeof *frequencies, position, turns);
    for (int64_t head = 0; head < heads; head++) {
        struct line x = line_of(&views[WALK_A], addresses[WALK_A], head),
                    out = line_of(&views[WALK_OUT], addresses[WALK_OUT], head);
        if (problem->interleaved)
            turn_neighbours(x, out, 2 * pairs, turns);
        else
            turn_halves(x, out, pairs, turns);
    }
}
