// Kernels that try the simulator itself, through its builtins alone: no tile header is involved.

// Each lane's values lie one after another.
struct Operands {
    const void *a, *b;
    void *sums;
};

template <class Operand, class Sums, class Builtin>
DEVICE void apply(const Operands &operands, Builtin builtin) {
    Operand a, b;
    Sums sums;
    const size_t lane = __builtin_amdgcn_workitem_id_x();
    char *own_sums = static_cast<char *>(operands.sums) + lane * sizeof sums;
    __builtin_memcpy(&a, static_cast<const char *>(operands.a) + lane * sizeof a, sizeof a);
    __builtin_memcpy(&b, static_cast<const char *>(operands.b) + lane * sizeof b, sizeof b);
    __builtin_memcpy(&sums, own_sums, sizeof sums);
    sums = builtin(a, b, sums);
    __builtin_memcpy(own_sums, &sums, sizeof sums);
}

// A kernel with the builtin's name, which runs it once.
#define PROBE_OF(name, wave, Operand, Sum, ...)                                                              \
    static void name(int, const Operands &operands) {                                                        \
        apply<Operand, sim::Vector<Sum, 256 / (wave)>>(                                                      \
            operands, [](auto a, auto b, auto sums) { return __builtin_amdgcn_##name(__VA_ARGS__); });       \
    }                                                                                                        \
    SIM_KERNEL(name, wave, wave, int, Operands, name)
#define PROBE(name, wave, Element, count, ...)                                                               \
    PROBE_OF(name, wave, decltype(sim::Vector<Element, count>{}), float, __VA_ARGS__)
#define FP8_PROBES(formats)                                                                                  \
    PROBE_OF(mfma_f32_16x16x32_##formats, 64, long, float, a, b, sums, 0, 0, 0)                              \
    PROBE_OF(wmma_f32_16x16x16_##formats##_w32_gfx12, 32, sim::Words2, float, a, b, sums)

PROBE(mfma_f32_16x16x16f16, 64, _Float16, 4, a, b, sums, 0, 0, 0)
PROBE(mfma_f32_16x16x16bf16_1k, 64, short, 4, a, b, sums, 0, 0, 0)
PROBE(mfma_f32_16x16x32_f16, 64, _Float16, 8, a, b, sums, 0, 0, 0)
PROBE(mfma_f32_16x16x32_bf16, 64, __bf16, 8, a, b, sums, 0, 0, 0)
PROBE(wmma_f32_16x16x16_f16_w32, 32, _Float16, 16, a, b, sums)
PROBE(wmma_f32_16x16x16_bf16_w32, 32, short, 16, a, b, sums)
PROBE(wmma_f32_16x16x16_f16_w32_gfx12, 32, _Float16, 8, a, b, sums)
PROBE(wmma_f32_16x16x16_bf16_w32_gfx12, 32, short, 8, a, b, sums)
PROBE_OF(mfma_i32_16x16x16i8, 64, int, int, a, b, sums, 0, 0, 0)
PROBE_OF(mfma_i32_16x16x32_i8, 64, long, int, a, b, sums, 0, 0, 0)
PROBE_OF(mfma_i32_16x16x64_i8, 64, sim::Words4, int, a, b, sums, 0, 0, 0)
PROBE_OF(wmma_i32_16x16x16_iu8_w32, 32, sim::Words4, int, true, a, true, b, sums, false)
PROBE_OF(wmma_i32_16x16x16_iu8_w32_gfx12, 32, sim::Words2, int, true, a, true, b, sums, false)
FP8_PROBES(fp8_fp8)
FP8_PROBES(fp8_bf8)
FP8_PROBES(bf8_fp8)
FP8_PROBES(bf8_bf8)

// Writes the value of every code in the sim_byte_format `format`.
static void widen_codes(uint32_t format, float *values) {
    const uint8_t code = uint8_t(sim_thread());
    sim_widen_bytes(sim_byte_format(format), &code, 1, values + code);
}
using Floats = float *;
SIM_KERNEL(widen_codes, 256, 32, uint32_t, Floats, widen_codes)

// The others are two waves of 32, which take a number and write a word for each thread.
#define TRIAL(name)                                                                                          \
    static void name(uint32_t number, uint32_t *out);                                                        \
    SIM_KERNEL(name, 64, 32, uint32_t, Words, name)                                                          \
    static void name([[maybe_unused]] uint32_t number, [[maybe_unused]] uint32_t *out)
using Words = uint32_t *;

// Reads the word of the other wave's thread, with or without a barrier.
TRIAL(swap_waves) {
    SHARED uint32_t words[64];
    words[sim_thread()] = sim_thread();
    if (number)
        __builtin_amdgcn_s_barrier();
    out[sim_block() * 64 + sim_thread()] = words[sim_thread() ^ 32];
}

TRIAL(barrier_for_some) {
    if (sim_thread() < number)
        __builtin_amdgcn_s_barrier();
}

TRIAL(load_at) {
    out[sim_thread()] = *tile::in_device_memory<const uint32_t>(uint64_t(out) + number);
}

// Each thread reads 16 bytes, `number` such vectors after the thread before.
TRIAL(read_with_pitch) {
    SHARED sim::Vector<uint32_t, 4> vectors[64 * 16];
    const auto *place = &vectors[sim_thread() * number];
    out[sim_thread()] = tile::in_shared_memory(place)->x;
}
