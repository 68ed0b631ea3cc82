// An attention block's shared memory: rings of jobs, queries, keys and values, and their barriers.
#pragma once

#include "kernels/gpu/attention/items.h"
#include "kernels/gpu/hopper/attention_args.h"
#include "kernels/gpu/hopper/ptx.cuh"

extern __shared__ __align__(1024) unsigned char shared_memory[];

constexpr int JOB_STAGES = 4, MOST_STAGES = 5, NARROW_WARPS = 4;

enum NamedBarrier {
    NARROW_BARRIER = 1,
    FIRST_TURN_BARRIER
};

struct Job {
    Item item;
    int tiles; // of keys; NO_MORE_JOBS ends the block
    int is_read_once, is_narrow;
};
constexpr int NO_MORE_JOBS = -1;

// Only the keys from `first` up to `end` count.
struct alignas(16) KeyRange {
    int first, end;
    int is_edge;  // it has keys that some row may not see
    int is_plain; // no score is hidden or adjusted
};

enum RingName {
    JOBS,
    QUERIES,
    KEYS,
    VALUES,
    RINGS
};

struct AttentionControl {
    uint64_t full[RINGS][MOST_STAGES], empty[RINGS][MOST_STAGES];
    uint64_t job_wanted;
    KeyRange ranges[MOST_STAGES]; // of the stages of keys
    Job jobs[JOB_STAGES];
    float2 narrow_softmax[2][NARROW_WARPS][NARROW_ROWS]; // each warp's peak and total
    uint32_t unused;
};
static_assert(sizeof(AttentionControl) <= ATTENTION_CONTROL_BYTES);

DEVICE AttentionControl &control() {
    return *reinterpret_cast<AttentionControl *>(shared_memory);
}

template <class T> DEVICE T *in_stage(uint32_t address) {
    return reinterpret_cast<T *>(shared_memory + (address - ptx::shared_address(shared_memory)));
}

// One warp's place in a ring whose stages start OFFSET bytes into shared memory.
template <RingName NAME, int STAGES, int OFFSET = 0, int STAGE_BYTES = 0> struct Cursor {
    static_assert(STAGES <= MOST_STAGES);
    int stage = 0, parity = 0;

    DEVICE uint32_t data() const {
        return ptx::shared_address(shared_memory) + OFFSET + stage * STAGE_BYTES;
    }
    DEVICE uint32_t full() const {
        return ptx::shared_address(&control().full[NAME][stage]);
    }
    DEVICE uint32_t empty() const {
        return ptx::shared_address(&control().empty[NAME][stage]);
    }
    DEVICE bool is_full() const {
        return ptx::has_phase_ended(full(), parity);
    }
    DEVICE void wait_until_full() const {
        ptx::wait_for_phase(full(), parity);
    }
    DEVICE void wait_until_empty() const {
        ptx::wait_for_phase(empty(), parity ^ 1);
    }
    DEVICE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
    // By a whole warp that has done with the stage.
    DEVICE void release() {
        ptx::arrive_once(empty());
        advance();
    }
};

using JobCursor = Cursor<JOBS, JOB_STAGES>;

// Telling the compiler that a value is the same in every lane keeps what follows from it in uniform
// registers.
DEVICE int uniform(int value) {
    return __shfl_sync(~0u, value, 0);
}

// Calls `work(job, tiles)` for each job of this block, with a whole warp.
template <class Work> DEVICE void for_each_job(Work work) {
    for (JobCursor jobs;; jobs.release()) {
        jobs.wait_until_full();
        const Job &job = control().jobs[jobs.stage];
        const int tiles = uniform(job.tiles);
        if (tiles == NO_MORE_JOBS)
            return;
        work(job, tiles);
        __syncwarp();
    }
}

template <int ROWS_, int QK_, int V_, int TILE_KEYS_, int GROUPS_, int Q_STAGES, int K_STAGES, int V_STAGES,
          int CACHE_BYTES>
struct AttentionShape {
    static constexpr int ROWS = ROWS_, QK = QK_, V = V_, TILE_KEYS = TILE_KEYS_, GROUPS = GROUPS_;
    static constexpr int CONSUMER_WARPS = 4 * GROUPS, THREADS = (GROUPS + 1) * HOPPER_GROUP_THREADS;
    static constexpr bool HAS_BYTES = CACHE_BYTES == 1;
    static constexpr bool IS_LATENT = V_STAGES == 0;
    static constexpr bool SPLITS_VALUES = ROWS < GROUPS * HOPPER_GROUP_P;
    static constexpr bool HAS_NARROW_PATH = V <= 128 && TILE_KEYS == 128;
    static constexpr int GROUP_VALUES = SPLITS_VALUES ? V / GROUPS : V;
    static constexpr int Q_PANELS = ATTENTION_PANELS(2 * QK), K_PANELS = ATTENTION_PANELS(CACHE_BYTES * QK),
                         V_PANELS = ATTENTION_PANELS(CACHE_BYTES * V);
    static constexpr int Q_PANEL_BYTES = ROWS * HOPPER_LINE_BYTES,
                         KEY_PANEL_BYTES = TILE_KEYS * HOPPER_LINE_BYTES;
    static constexpr int Q_BYTES = Q_PANELS * Q_PANEL_BYTES, K_BYTES = K_PANELS * KEY_PANEL_BYTES;
    static constexpr int K_OFFSET = ATTENTION_CONTROL_BYTES + Q_STAGES * Q_BYTES;

    using Queries = Cursor<QUERIES, Q_STAGES, ATTENTION_CONTROL_BYTES, Q_BYTES>;
    using Keys = Cursor<KEYS, K_STAGES, K_OFFSET, K_BYTES>;
    using Values = Cursor<VALUES, V_STAGES, K_OFFSET + K_STAGES * K_BYTES, V_PANELS * KEY_PANEL_BYTES>;
};

template <class Shape> struct ConsumerCursors {
    typename Shape::Queries queries;
    typename Shape::Keys keys;
    typename Shape::Values values;
    int narrow_set = 0;
};
