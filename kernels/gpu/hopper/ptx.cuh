// Hopper's barriers, clusters and tensor copies. Shared memory is named by 32-bit addresses.
#pragma once

#include "kernels/gpu/kernel_args.h"
#include "kernels/gpu/tile/tile.h"

namespace ptx {

DEVICE uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

DEVICE bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// For a whole warpgroup. Growing waits until others have shrunk enough.
template <int COUNT> DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE int cluster_rank() {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

DEVICE uint32_t cluster_index() {
    uint32_t index;
    asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
    return index;
}

// The same place in the shared memory of another block of the cluster.
DEVICE uint32_t in_block(uint32_t address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// A barrier that does not wait for this thread's stores. Threads that have exited count as arrived.
DEVICE void cluster_rendezvous() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

template <int THREADS> DEVICE void barrier_among() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// A barrier for `threads` that tells them whether any of them came with `vote`.
DEVICE bool any_among(int threads, bool vote) {
    uint32_t any = vote;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 2, %1, p; selp.u32 %0, 1, 0, p; }"
                 : "+r"(any)
                 : "r"(threads)
                 : "memory");
    return any;
}

// Named barrier `id` opens when THREADS have come, whether they wait there or pass.
template <int THREADS> DEVICE void wait_at_barrier(int id) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}

template <int THREADS> DEVICE void pass_barrier(int id) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}

DEVICE float tanh(float value) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE void clear_shared_vector(uint32_t address) {
    asm volatile("st.shared.v4.u32 [%0], {0,0,0,0};" ::"r"(address) : "memory");
}

// To another block, whose `barrier` counts the bytes.
DEVICE void send_quad(uint32_t to, const float *values, uint32_t barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];" ::"r"(
            to),
        "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
        : "memory");
}

DEVICE void store_pair(uint32_t to, const float *values) {
    asm volatile("st.shared.v2.f32 [%0], {%1,%2};" ::"r"(to), "f"(values[0]), "f"(values[1]) : "memory");
}

DEVICE void store_cluster_word(uint32_t address, uint32_t value) {
    asm volatile("st.relaxed.cluster.shared::cluster.u32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

DEVICE uint32_t load_shared_word(uint32_t address) {
    uint32_t value;
    asm volatile("ld.relaxed.cluster.shared::cta.u32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
    return value;
}

DEVICE void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// One arrival for a whole warp, by its first lane and without a branch.
DEVICE void arrive_once(uint32_t barrier) {
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
        "r"(tile::lane())
        : "memory");
}

// `barrier` comes from in_block.
DEVICE void arrive_in_cluster(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE bool has_phase_ended(uint32_t barrier, int parity) {
    uint32_t ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(barrier), "r"(parity)
        : "memory");
    return ended;
}

DEVICE void wait_for_phase(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Without arriving.
DEVICE void expect_bytes(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Both addresses and the count are multiples of 16.
DEVICE void load_bytes(uint32_t to, uint64_t from, int bytes, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

// Orders this thread's ordinary shared-memory writes before the copy engine's reads.
DEVICE void fence_for_copy_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The default is the word that CUTLASS passes. With createpolicy's evict_normal instead, products whose
// blocks read the same lines together ran a fifth slower.
DEVICE uint64_t cache_policy(bool read_once) {
    uint64_t policy = 0x1000000000000000;
    if (read_once)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

struct Coordinates {
    int inner, outer, batch[2];
};

DEVICE void prefetch_map(const tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void load_box(uint32_t to, const tensor_map &map, Coordinates at, uint32_t barrier, uint64_t policy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2,%3,%4,%5}], [%6], %7;" ::"r"(to),
                 "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]), "r"(barrier),
                 "l"(policy)
                 : "memory");
}

// Into the L2.
DEVICE void prefetch_box(const tensor_map &map, Coordinates at) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1,%2,%3,%4}];" ::"l"(&map), "r"(at.inner),
                 "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]));
}

// Into the L2, in whole 16-byte units.
DEVICE void prefetch_span(uint64_t address, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

// Into the L1.
DEVICE void prefetch_near(uint64_t address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// To the same place, and the same barrier, in each block whose rank is a bit of `blocks`.
DEVICE void multicast_box(uint32_t to, const tensor_map &map, Coordinates at, uint32_t barrier,
                          uint16_t blocks, uint64_t policy) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        ".L2::cache_hint [%0], [%1, {%2,%3,%4,%5}], [%6], %7, %8;" ::"r"(to),
        "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]), "r"(barrier),
        "h"(blocks), "l"(policy)
        : "memory");
}

DEVICE void store_box(const tensor_map &map, Coordinates at, uint32_t from) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1,%2,%3,%4}], [%5];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(at.inner), "r"(at.outer), "r"(at.batch[0]), "r"(at.batch[1]), "r"(from)
                 : "memory");
}

// Returns when all but this thread's last PENDING stores have read their shared memory.
template <int PENDING> DEVICE void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Four 8 x 8 blocks of 16-bit values; lane l names row l % 8 of block l / 8.
DEVICE void store_blocks(uint32_t row, const uint32_t (&pairs)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(pairs[0]),
                 "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

// The reverse, with each block transposed if TURNED.
template <bool TURNED = false> DEVICE void load_blocks(uint32_t row, uint32_t (&pairs)[4]) {
#define LOAD_BLOCKS(turned)                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" turned ".shared.b16 {%0,%1,%2,%3}, [%4];"                   \
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])                            \
                 : "r"(row)                                                                                  \
                 : "memory")
    if constexpr (TURNED)
        LOAD_BLOCKS(".trans");
    else
        LOAD_BLOCKS("");
#undef LOAD_BLOCKS
}

} // namespace ptx
