// The warp that claims an attention block's items. Their lengths differ, so blocks share a counter: each
// starts with the item of its own index, and claims another when its loads near their end.
#pragma once

#include "kernels/gpu/hopper/attention_guess.cuh"
#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/portable/gate.h"

template <class Shape> class AttentionScheduler {
  public:
    DEVICE AttentionScheduler(const gate &gate, const hopper_attention_args &args)
        : gate_(gate), args(args), workers(args.common.workers), first(first_round(gate, 0)) {
    }

    DEVICE void run() {
        const attention_args &common = args.common;
        uint32_t index = first + tile::block();

        Guess guess;
        bool is_guessed = guess_job(guess, index);
        tile::wait_for_inputs();
        const bool is_stopped = is_behind_a_stop(gate_);
        const uint32_t longs = Shape::HAS_BYTES ? 0 : count_items(common, LIST_LONG),
                       shorts = count_items(common, LIST_SHORT);
        if (is_guessed && !common.schedule.is_uniform) {
            prefetch_pages(control().jobs[jobs.stage].item);
            is_guessed = guess.is_confirmed(common.schedule);
        }
        const uint32_t total = is_stopped ? 0 : longs + shorts;
        const bool shares_counter = !is_stopped && total - first > workers;
#pragma unroll 1
        for (int round = 0; index < total; round++) {
            const ListPlace at = interleave(index, longs, shorts, workers);
            if (round || !is_guessed || at.list != guess.at.list || at.index != guess.at.index)
                describe(at.list, find_place(common, at.list, at.index));
            // The last round's loads end soon, and what follows takes microseconds to launch.
            const bool is_ending =
                index + workers >= total && control().jobs[jobs.stage].tiles <= ENDING_TILES;
            publish();
            if (is_ending)
                tile::start_next_kernel();
            if (!shares_counter)
                break;
            ptx::wait_for_phase(ptx::shared_address(&control().job_wanted), round % 2);
            index = uniform(tile::lane() ? 0 : claim(total));
        }
        write({{}, NO_MORE_JOBS});
        publish();
        if (shares_counter && tile::lane() == 0)
            depart(total);
    }

  private:
    static constexpr int TILE_KEYS = Shape::TILE_KEYS, ENDING_TILES = 4;
    const gate &gate_;
    const hopper_attention_args &args;
    const uint32_t workers, first;
    JobCursor jobs;

    // By the sequence alone, since it changes the bits.
    DEVICE bool is_narrow(int queries) const {
        return Shape::HAS_NARROW_PATH && queries <= NARROW_ROWS &&
               queries * args.common.schedule.group <= NARROW_ROWS &&
               !args.common.problem.block_indices.dtype;
    }

    DEVICE bool guess_job(Guess &guess, uint32_t index) {
        const attention_args &common = args.common;
        if (common.problem.block_indices.dtype)
            return false;
        if (common.schedule.is_uniform) {
            guess.at = {count_items(common, LIST_LONG) ? LIST_LONG : LIST_SHORT, index};
            guess.place = find_uniform_place(common.schedule, guess.at.list, index);
        } else if (!guess.make(common, index, !Shape::HAS_BYTES)) {
            return false;
        }
        describe(guess.at.list, guess.place);
        return true;
    }

    DEVICE void prefetch_pages(const Item &item) const {
        uint32_t key = tile::min(item.key_begin + tile::lane() * TILE_KEYS, item.key_end - 1);
        if (args.common.problem.block_table.dtype && item.key_begin < item.key_end)
            ptx::prefetch_near(item.indices + take(key, args.page_size) * sizeof(int32_t));
    }

    DEVICE void describe(int list, const Place &place) {
        Job job = {item_at(args.common, list, place)};
        const Item &item = job.item;
        job.tiles = tile::divide_up(item.key_end - item.key_begin, TILE_KEYS);
        if (args.common.problem.block_indices.dtype && item.tokens)
            job.tiles = tile::load<int32_t>(item.indices) * args.tiles_per_block.value;
        job.is_read_once = list == LIST_SHORT && item.heads == args.common.schedule.group;
        job.is_narrow = is_narrow(place.sequence.queries);
        write(job);
    }

    // Into the next stage of jobs.
    DEVICE void write(const Job &job) {
        jobs.wait_until_empty();
        if (tile::lane() == 0)
            control().jobs[jobs.stage] = job;
        __syncwarp();
    }

    DEVICE void publish() {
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
