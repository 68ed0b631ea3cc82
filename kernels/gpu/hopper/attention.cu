// Hopper's attention, for prefill, decode and any mix: one persistent kernel for each head size. The heads of
// a group are rows of one tile, so they share a read of their keys. Four warps feed the consumers.
#include "kernels/gpu/hopper/attention_consumer.cuh"
#include "kernels/gpu/hopper/attention_loads.cuh"
#include "kernels/gpu/hopper/attention_prefetch.cuh"
#include "kernels/gpu/hopper/attention_scheduler.cuh"

enum Role {
    SCHEDULES,
    LOADS_QUERIES,
    LOADS_KEYS,
    LOADS_VALUES,
    ROLES
};

// A warp initialises barriers one at a time, so each takes one kind.
template <class Shape> DEVICE void set_up(const hopper_attention_args &args, int warp) {
    if (warp < 2 * RINGS && ptx::elect_one()) {
        const int ring = warp % RINGS, readers = Shape::CONSUMER_WARPS + (ring == JOBS ? ROLES - 1 : 0);
#pragma unroll
        for (int stage = 0; stage < MOST_STAGES; stage++)
            ptx::barrier_init(
                ptx::shared_address(&(warp < RINGS ? control().full : control().empty)[ring][stage]),
                warp < RINGS ? 1 : readers);
        if (warp == 0)
            ptx::barrier_init(ptx::shared_address(&control().job_wanted), 1);
        if (ring != JOBS) {
            const box_maps &maps = ring == QUERIES ? args.q : ring == KEYS ? args.k : args.v;
            ptx::prefetch_map(warp < RINGS ? maps.large : maps.small);
        }
        ptx::publish_barriers();
    }
    tile::barrier();
}

// Each line of them would otherwise miss the constant cache when there is no time to spare.
DEVICE void warm_arguments(const hopper_attention_args &args) {
    constexpr int LINE_BYTES = 64;
    uint32_t all = 0;
#pragma unroll
    for (int at = 0; at < int(offsetof(hopper_attention_args, q)); at += LINE_BYTES)
        all |= reinterpret_cast<const uint32_t *>(&args)[at / sizeof(uint32_t)];
    tile::store_shared(&control().unused, all);
}

template <class Shape, kiln_dtype D> DEVICE void attend(const gate &gate, const hopper_attention_args &args) {
    // What a block starts with, divided anew: 128 for each thread beside one or three groups, 168 beside two.
    constexpr int FEEDER_REGISTERS = Shape::GROUPS == 3 ? 32 : 40;
    constexpr int CONSUMER_REGISTERS = Shape::GROUPS == 1 ? 216 : Shape::GROUPS == 2 ? 232 : 160;
    const int warp = uniform(tile::wave());
    set_up<Shape>(args, warp);
    if (warp < Shape::CONSUMER_WARPS) {
        ptx::grow_registers<CONSUMER_REGISTERS>();
        if (warp == 0)
            warm_arguments(args);
        else if (warp == 1 && args.prefetch_keys)
            prefetch_until_first_job<Shape>(args);
        AttentionConsumer<Shape, D>(args, warp).run();
    } else {
        ptx::shrink_registers<FEEDER_REGISTERS>();
        const int role = warp - Shape::CONSUMER_WARPS;
        if (role == SCHEDULES)
            AttentionScheduler<Shape>(gate, args).run();
        else if (role == LOADS_QUERIES)
            load_queries<Shape>(args);
        else if (role == LOADS_KEYS)
            load_keys<Shape>(args);
        else
            load_values<Shape>(args);
    }
}

// One group leaves half of the registers to the small kernels that follow it.
#define DEFINE_KERNEL(name, D, rows, qk, v, keys, groups, ...)                                               \
    KERNEL(name, ((groups) + 1) * HOPPER_GROUP_THREADS, (groups) == 1 ? 2 : 1, hopper_attention_args,        \
           attend<AttentionShape<rows, qk, v, keys, groups, __VA_ARGS__>, D>)
#define DEFINE_KERNELS(name, ...)                                                                            \
    DEFINE_KERNEL(name##_f16, KILN_F16, __VA_ARGS__)                                                         \
    DEFINE_KERNEL(name##_bf16, KILN_BF16, __VA_ARGS__)

HOPPER_ATTENTION_KERNELS(DEFINE_KERNELS)
