// tile.h for sm_80 and later, on mma.sync.
#pragma once

#define KERNEL_ARG(type) const __grid_constant__ type
#define KERNEL(name, threads, blocks, Args, ...)                                                             \
    extern "C" __global__ __launch_bounds__(threads, blocks) void name(KERNEL_ARG(gate) gate,                \
                                                                       KERNEL_ARG(Args) args) {              \
        __VA_ARGS__(gate, args);                                                                             \
    }
#define DEVICE __device__ __forceinline__
#define SHARED __shared__

namespace tile {

constexpr int WAVE = 32;

template <class To, class From> DEVICE To as(From value) {
    return __builtin_bit_cast(To, value);
}

DEVICE int thread() {
    return threadIdx.x;
}

DEVICE int wave() {
    return thread() / WAVE;
}

DEVICE uint32_t block() {
    return blockIdx.x;
}

DEVICE void barrier() {
    __syncthreads();
}

DEVICE float shuffle_xor(float value, int lanes) {
    return __shfl_xor_sync(~0u, value, lanes);
}

DEVICE uint32_t wave_max(uint32_t value) {
    return __reduce_max_sync(~0u, value);
}

// Converting `address` itself hangs nvcc's optimiser in some loops, and a plain cast gives generic accesses.
template <class T> DEVICE T *in_device_memory(uint64_t address) {
    return reinterpret_cast<T *>(static_cast<char *>(__cvta_global_to_generic(0)) + address);
}

template <class T> DEVICE T load(uint64_t address) {
    return *in_device_memory<const T>(address);
}

template <class T> DEVICE void store(uint64_t address, T value) {
    *in_device_memory<T>(address) = value;
}

template <class T> DEVICE T load_shared(const void *place) {
    return *static_cast<const T *>(place);
}

template <class T> DEVICE void store_shared(void *place, T value) {
    *static_cast<T *>(place) = value;
}

DEVICE int opaque(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

DEVICE int opaque_uniform(int value) {
    return opaque(value);
}

template <class Args> DEVICE const Args &read_again(const Args &args) {
    return args;
}

DEVICE void issue_loads() {
}

DEVICE uint32_t load_flag(uint64_t address) {
    uint32_t value;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

DEVICE void store_flag(uint64_t address, uint32_t value) {
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

DEVICE uint32_t atomic_add(uint64_t address, uint32_t value) {
    uint32_t old;
    asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(address), "r"(value)
                 : "memory");
    return old;
}

DEVICE void atomic_or_shared(uint32_t *place, uint32_t bits) {
    atomicOr(place, bits);
}

DEVICE uint32_t atomic_add_shared(uint32_t *place, uint32_t value) {
    return atomicAdd(place, value);
}

// The L2 is coherent, so this is safe even while the kernel ahead still writes there.
DEVICE void prefetch(uint64_t address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#if __CUDA_ARCH__ >= 900
constexpr bool OVERLAPS_KERNELS = true;
#else
constexpr bool OVERLAPS_KERNELS = false;
#endif

DEVICE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <kiln_dtype D> DEVICE float widen(uint16_t bits) {
    float value = __uint_as_float(uint32_t{bits} << 16);
    if constexpr (D == KILN_F16)
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

template <kiln_dtype D> DEVICE uint32_t narrow(float low, float high) {
    uint32_t pair;
    if constexpr (D == KILN_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <kiln_dtype D> DEVICE float dot2(float sum, uint32_t a, uint32_t b) {
    sum = __builtin_fmaf(widen<D>(uint16_t(a)), widen<D>(uint16_t(b)), sum);
    return __builtin_fmaf(widen<D>(uint16_t(a >> 16)), widen<D>(uint16_t(b >> 16)), sum);
}

DEVICE int count_bits(uint32_t word) {
    return __popc(word);
}

DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t digits) {
    return __byte_perm(low, high, digits);
}

template <kiln_dtype D> DEVICE uint32_t add2(uint32_t a, uint32_t b) {
    if constexpr (D == KILN_F16)
        asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else // sm_80 has no such add
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3f803f80), "r"(b));
    return a;
}

template <class T> DEVICE uint32_t max2(uint32_t a, uint32_t b) {
    return T(-1) > 0 ? __vmaxu2(a, b) : __vmaxs2(a, b);
}

DEVICE uint32_t multiply_f16(uint32_t a, uint32_t b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

#if __CUDA_ARCH__ >= 900
#define TILE_CONVERTS_OCP

DEVICE uint32_t e4m3_to_f16(uint16_t codes) {
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
    return pair;
}

DEVICE uint32_t ocp_from_f32(kiln_dtype dtype, float low, float high) {
    uint16_t codes;
    if (dtype == KILN_E4M3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    return codes;
}
#endif

DEVICE float exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE float log2(float value) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE float reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE float rsqrt(float value) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

constexpr int SLAB_VECTORS = 2;
constexpr int SUMS = 8;

struct Slab {
    Vector vectors[SLAB_VECTORS];
};

struct Sums {
    float values[SUMS];
};

DEVICE int slab_row(int vector) {
    return thread() % WAVE / 4 + 8 * vector;
}

// Not the instruction's own order of k, but any order serves when both operands use it.
DEVICE int slab_k(int) {
    return thread() % 4 * 8;
}

DEVICE int sum_row(int index) {
    return thread() % WAVE / 4 + index / 2 % 2 * 8;
}

DEVICE int sum_col(int index) {
    return thread() % 4 * 2 + index % 2 + index / 4 * 8;
}

template <int COLS> DEVICE constexpr int sums_offset(int row) {
    return row * (COLS + 8);
}

#define KILN_MMA(type)                                                                                       \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                       \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                              \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                     \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// The instruction itself, on its own registers.
template <kiln_dtype D> DEVICE void multiply_16x8(float *d, const uint32_t *a, const uint32_t *b) {
    if constexpr (D == KILN_F16)
        KILN_MMA("f16");
    else
        KILN_MMA("bf16");
}

template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
#pragma unroll
    for (int step = 0; step < 2; step++) {
        const uint32_t *top = a.vectors[0].words + 2 * step, *bottom = a.vectors[1].words + 2 * step;
        const uint32_t rows[] = {top[0], bottom[0], top[1], bottom[1]};
#pragma unroll
        for (int half = 0; half < 2; half++)
            multiply_16x8<D>(sums.values + 4 * half, rows, b.vectors[half].words + 2 * step);
    }
}

#undef KILN_MMA

// sm_80 has no fp8 instruction, and Hopper's is wgmma.
constexpr kiln_dtype NATIVE_E4M3 = KILN_DTYPE_NONE, NATIVE_E5M2 = KILN_DTYPE_NONE;

template <kiln_dtype, kiln_dtype> DEVICE void multiply_bytes(Sums &sums, const Slab &a, const Slab &b) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int step = i / 2, half = i % 2;
        const uint32_t *top = a.vectors[0].words + 2 * step, *bottom = a.vectors[1].words + 2 * step;
        const uint32_t *cols = b.vectors[half].words + 2 * step;
        uint32_t d[4];
#pragma unroll
        for (int s = 0; s < 4; s++)
            d[s] = as<uint32_t>(sums.values[4 * half + s]);
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
            : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(cols[0]), "r"(cols[1]));
#pragma unroll
        for (int s = 0; s < 4; s++)
            sums.values[4 * half + s] = as<float>(d[s]);
    }
}

} // namespace tile
