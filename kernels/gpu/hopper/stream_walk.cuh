// Which steps a streaming kernel's block takes. Its units follow each other, one a round; a unit makes a pass
// over k for each ROWS of its rows; and the warp of stage s fills the steps s, s + stages, ... of them all.
#pragma once

#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/stream_stage.cuh"

struct Step {
    int group, first_row, rows, first_col, split;
    int first_line, lines;
    bool is_last;
};

// Every warp that fills a stage has one. With spans, make it only once they have been written.
template <int ROWS> class Walk {
  public:
    DEVICE Walk(const gate &gate, const hopper_stream_args &args, uint32_t first_round)
        : gate_(gate), args(args), plan(args.walk), first(first_round), round(first_round) {
        uint32_t row_tiles = tile::divide_up(live_rows(args.problem), ROWS);
        if (plan.spans) {
            fetch_spans();
            row_tiles = tile::load<uint32_t>(plan.spans + offsetof(span_list, count));
            // The list may not have been written. The kernel ahead may also stop now, so the warps confer.
            if (ptx::any_among(args.layout.stages * tile::WAVE, is_behind_a_stop(gate)))
                row_tiles = 0;
        }
        units = row_tiles * plan.per_row_tile.value;
        enter_unit();
    }

    // Says whether there is a step `distance` further on. Unless it `may_yield` it does not ask to, since it
    // may be behind a stop. So a block always runs the rounds that begin in its first fill of the stages.
    DEVICE bool advance(int distance, bool may_yield) {
        for (offset += distance; length && offset >= length; enter_unit()) {
            offset -= length;
            round++;
            if (plan.spans && (round - first) % tile::WAVE == 0)
                fetch_spans();
        }
        return length && (round == first || round_runs(may_yield));
    }

    DEVICE Step step() const {
        uint32_t step = offset, col_tile = unit_of(round);
        const int done = take(step, plan.steps) * ROWS;
        take(col_tile, plan.per_row_tile);
        const int split = take(col_tile, plan.col_tiles);
        const int first_line = (step * plan.splits + split) << args.depth_log2;
        return {group,
                first_row + done,
                tile::min(rows - done, ROWS),
                int(col_tile) * tile_cols(args),
                split,
                first_line,
                tile::min(plan.lines - first_line, 1 << args.depth_log2),
                step + 1 == plan.steps.value};
    }

    DEVICE uint32_t rounds_done() const {
        return round;
    }

  private:
    DEVICE uint32_t unit_of(uint32_t any_round) const {
        return tile::block() + any_round * plan.workers;
    }

    // Each lane keeps the span of one of the next rounds.
    DEVICE void fetch_spans() {
        uint32_t unit = unit_of(round + tile::lane());
        const uint32_t index = tile::min(take(unit, plan.per_row_tile), plan.row_tiles - 1);
        held = tile::load<tile::Vector>(plan.spans + sizeof(span_list) + index * sizeof(row_span));
    }

    DEVICE int span_field(size_t offset) const {
        return __shfl_sync(~0u, held.words[offset / sizeof(int32_t)], (round - first) % tile::WAVE);
    }

    DEVICE void enter_unit() {
        uint32_t unit = unit_of(round);
        const bool exists = unit < units;
        if (plan.spans) {
            group = span_field(offsetof(row_span, group));
            first_row = span_field(offsetof(row_span, first_row));
            rows = span_field(offsetof(row_span, rows));
        } else {
            first_row = take(unit, plan.per_row_tile) * ROWS;
            rows = tile::min(args.problem.m - first_row, ROWS);
        }
        length = exists ? tile::divide_up<uint32_t>(rows, ROWS) * plan.steps.value : 0;
    }

    // The warp with a round's first step decides, once the round before is known to run. The verdict is twice
    // the latest round that runs, counted from the first, plus 1 once no more will.
    DEVICE bool round_runs(bool may_yield) const {
        const uint32_t verdict = ptx::shared_address(&stream_control(args).verdict);
        const uint32_t wanted = 2 * (round - first), awaited = offset == 0 ? wanted - 2 : wanted;
        uint32_t word = 0;
        if (tile::lane() == 0) {
            const bool stops = offset == 0 && may_yield && stops_for_yield(gate_);
            do
                word = ptx::load_shared_word(verdict);
            while (word < awaited && word % 2 == 0);
            if (offset == 0 && word % 2 == 0) {
                word = wanted - stops;
                ptx::store_cluster_word(verdict, word);
            }
        }
        return __shfl_sync(~0u, word, 0) >= wanted;
    }

    const gate &gate_;
    const hopper_stream_args &args;
    const stream_walk &plan;
    uint32_t first, round, units;
    int offset = 0, length; // in steps, within the unit; a length of 0 ends the walk
    int group = 0, first_row, rows;
    tile::Vector held = {};
};
