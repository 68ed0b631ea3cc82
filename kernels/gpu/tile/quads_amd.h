// quads.h for MFMA and WMMA. Copies pass through registers.
#pragma once

namespace tile {

constexpr bool ADDS_BF16_PAIRS = false, COPIES_DIRECTLY = false;

#ifdef __gfx1250__ // whose only instruction is 32 deep
constexpr bool PADS_QUADS = true;
#else
constexpr bool PADS_QUADS = false;
#endif

using OwnSums = Sums;

template <kiln_dtype D>
DEVICE void multiply_quads(OwnSums &sums, const Quads (&own)[OWN_LINES], const Quads &other) {
#ifdef __gfx1250__
    multiply<D>(sums, {{as<Vector>(other), {}}}, {{as<Vector>(own[0]), {}}});
#else
    using Halves = Packed<_Float16, 4 * LANE_QUADS>;
    using Shorts = Packed<short, 4 * LANE_QUADS>;
    const Halves f16[] = {as<Halves>(other), as<Halves>(own[0])};
    const Shorts bf16[] = {as<Shorts>(other), as<Shorts>(own[0])};
    const auto old = sums.values;
#if defined(__GFX9__)
    sums.values = D == KILN_F16 ? __builtin_amdgcn_mfma_f32_16x16x16f16(f16[0], f16[1], old, 0, 0, 0)
                                : __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bf16[0], bf16[1], old, 0, 0, 0);
#elif defined(__GFX11__)
    sums.values = D == KILN_F16 ? __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(f16[0], f16[1], old)
                                : __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bf16[0], bf16[1], old);
#else
    sums.values = D == KILN_F16 ? __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(f16[0], f16[1], old)
                                : __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bf16[0], bf16[1], old);
#endif
#endif
}

DEVICE uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t indices) {
    return __builtin_amdgcn_perm(high, low, indices);
}

DEVICE uint32_t bytes_from(uint32_t low, uint32_t high, int position) {
    return __builtin_amdgcn_alignbit(high, low, 8 * position);
}

DEVICE void sync_wave() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
}

class VectorCopy {
  public:
    template <bool> DEVICE void start(void *, uint64_t address) {
        held = load<Vector>(address);
    }

    DEVICE void land(void *place) const {
        store_shared(place, held);
    }

  private:
    Vector held = {};
};

DEVICE void end_copies() {
}

template <int> DEVICE void await_copies() {
}

template <class T> DEVICE T &block_memory() {
    SHARED T memory;
    return memory;
}

} // namespace tile
