// The warp that claims an attention block's items. Their lengths differ, so blocks share a counter: each
// starts with the item of its own index, and claims another when its loads near their end.
#pragma once

#include "kernels/gpu/hopper/attention_stages.cuh"
#include "kernels/gpu/portable/gate.h"

struct ListPlace {
    int list;
    uint32_t index;
};

// Long items are bound by arithmetic and short ones by memory, so they are shuffled together. A few long ones
// all go first, and short ones come last, so that no long one ends alone.
DEVICE ListPlace interleave(uint32_t index, uint32_t longs, uint32_t shorts, uint32_t workers) {
    const uint32_t mixed = longs + (longs > workers && shorts > 2 * workers ? shorts - 2 * workers : 0);
    if (index >= mixed)
        return {LIST_SHORT, index - longs};
    if (mixed == longs)
        return {LIST_LONG, index};
    const uint64_t scaled = uint64_t{index} * longs + mixed - 1;
    const uint32_t longs_before = uint32_t(scaled / mixed);
    if (scaled - uint64_t{longs_before} * mixed + longs >= mixed)
        return {LIST_LONG, longs_before};
    return {LIST_SHORT, index - longs_before};
}

template <int TILE_KEYS> class AttentionScheduler {
  public:
    DEVICE AttentionScheduler(const gate &gate, const hopper_attention_args &args)
        : gate_(gate), args(args), workers(args.common.workers), first(first_round(gate, 0)) {
    }

    DEVICE void run() {
        // Without index operands the first job needs nothing from the kernel ahead.
        bool has_waited = !args.common.schedule.is_uniform || args.common.problem.block_indices.dtype;
        if (has_waited)
            wait_for_inputs();
        const uint32_t longs = count_items(args.common, LIST_LONG),
                       shorts = count_items(args.common, LIST_SHORT);
        const uint32_t total = longs + shorts;
        const bool shares_counter = total - first > workers;
        uint32_t index = first + tile::block();
#pragma unroll 1
        for (int round = 0; index < total && !is_stopped; round++) {
            Job job = describe(interleave(index, longs, shorts, workers));
            if (!has_waited)
                wait_for_inputs();
            has_waited = true;
            if (is_stopped)
                break;
            publish(job);
            if (!shares_counter)
                break;
            ptx::wait_for_phase(ptx::shared_address(&control().job_wanted), round % 2);
            index = uniform(tile::lane() ? 0 : claim(total));
        }
        if (!has_waited) // or the kernel behind would not wait for the one ahead
            wait_for_inputs();
        publish({{}, NO_MORE_JOBS});
        if (shares_counter && !is_stopped && tile::lane() == 0)
            depart(total);
    }

  private:
    const gate &gate_;
    const hopper_attention_args &args;
    const uint32_t workers, first;
    bool is_stopped = false;
    JobCursor jobs;

    DEVICE void wait_for_inputs() {
        tile::wait_for_inputs();
        tile::start_next_kernel();
        is_stopped = is_behind_a_stop(gate_);
    }

    DEVICE Job describe(ListPlace place) const {
        Job job = {find_item(args.common, place.list, place.index)};
        const Item &item = job.item;
        job.tiles = tile::divide_up(item.key_end - item.key_begin, TILE_KEYS);
        if (args.common.problem.block_indices.dtype && item.tokens)
            job.tiles = tile::load<int32_t>(item.indices) * args.tiles_per_block;
        job.is_read_once = place.list == LIST_SHORT && item.heads == args.common.schedule.group;
        return job;
    }

    DEVICE void publish(const Job &job) {
        jobs.wait_until_empty();
        if (tile::lane() == 0)
            control().jobs[jobs.stage] = job;
        ptx::arrive_once(jobs.full());
        jobs.advance();
    }

    DEVICE uint32_t *word(size_t offset) const {
        return tile::in_device_memory<uint32_t>(gate_.words + offset);
    }

    DEVICE uint32_t claim(uint32_t total) const {
        return stops_for_yield(gate_) ? total
                                      : first + workers + atomicAdd(word(offsetof(gate_words, claimed)), 1);
    }

    // The last block to leave notes where a resumed launch begins, and clears the counter for the next
    // launch.
    DEVICE void depart(uint32_t total) const {
        __threadfence();
        if (atomicInc(word(offsetof(gate_words, departed)), workers - 1) == workers - 1)
            save_rounds(
                gate_, 0,
                tile::min(total, first + workers + atomicExch(word(offsetof(gate_words, claimed)), 0)));
    }
};
