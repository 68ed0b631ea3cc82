/* Drives the fuzz entry without libFuzzer, from a fixed seed: valid jobs with odd numbers put into their
 * views, and then with their bytes damaged. Given a folder, it writes the valid jobs there as a corpus
 * instead. */
#include <stdio.h>

#include "protocol/values.h"
#include "tests/fuzz/job_fuzzer.h"
#include "tests/fuzz/mutation.h"

enum {
    ROUNDS = 300000,
    MOST_OPERANDS = 5
};

struct seed {
    const char *op;
    const char *names[MOST_OPERANDS];
    kiln_tensor views[MOST_OPERANDS];
    kiln_param param;
};

static const struct seed SEEDS[] = {
    {"gemm",
     {"a", "b", "out", "c", "bias"},
     {{1, 0, KILN_F32, 3, {2, 4, 6}, {24, 6, 1}},
      {4, 256, KILN_F32, 2, {6, 8}, {1, 6}},
      {1, 512, KILN_F32, 3, {2, 4, 8}, {64, 16, 2}},
      {1, 512, KILN_F32, 3, {2, 4, 8}, {64, 16, 2}},
      {1, 516, KILN_F32, 1, {8}, {2}}},
     {"beta", KILN_VALUE_COMPLEX, 0, {.parts = {0.5, 0}}}},
    {"linear",
     {"x", "w", "out"},
     {{2, 126, KILN_BF16, 1, {64}, {-1}},
      {4, 0, KILN_BF16, 2, {512, 64}, {64, 1}},
      {3, 0, KILN_BF16, 1, {512}, {1}}},
     {"act", KILN_VALUE_TEXT, 0, {.text = "gelu"}}},
    {"batched_gemm",
     {"a", "b", "out"},
     {{1, 0, KILN_F16, 2, {3, 0}, {0, 0}},
      {2, 0, KILN_F16, 2, {0, 3}, {3, 1}},
      {3, 65518, KILN_F16, 2, {3, 3}, {3, 1}}},
     {"split_k", KILN_VALUE_INT, 0, {.integer = 2}}},
    {"gemm_quant",
     {"a", "b", "out", "a_scale", "b_zero"},
     {{1, 0, KILN_E4M3, 3, {2, 3, 9}, {64, 16, 1}},
      {4, 0, KILN_U4, 2, {5, 9}, {9, 1}},
      {2, 0, KILN_F32, 3, {2, 3, 5}, {5, 10, 1}},
      {3, 0, KILN_F32, 3, {2, 2, 3}, {6, 3, 1}},
      {4, 64, KILN_U8, 2, {1, 1}, {1, 1}}},
     {"a_block", KILN_VALUE_TEXT, 0, {.text = "2,4"}}},
    {"grouped_gemm",
     {"a", "b", "out", "offsets", "sizes"},
     {{1, 0, KILN_F32, 2, {6, 8}, {0, 1}},
      {4, 0, KILN_I4, 3, {3, 5, 8}, {0, 8, 1}},
      {2, 0, KILN_F32, 2, {6, 5}, {5, 1}},
      {3, 0, KILN_I32, 1, {4}, {1}},
      {3, 64, KILN_I64, 2, {3, 2}, {2, 1}}},
     {"b_block", KILN_VALUE_TEXT, 0, {.text = "1,0"}}},
    {"moe",
     {"x", "router_logits", "w_gate_up", "w_down", "out"},
     {{1, 0, KILN_BF16, 2, {2, 8}, {8, 1}},
      {3, 0, KILN_F32, 2, {2, 3}, {3, 1}},
      {4, 0, KILN_E4M3, 3, {3, 4, 8}, {32, 8, 1}},
      {4, 256, KILN_E2M1, 3, {3, 8, 2}, {16, 2, 1}},
      {2, 0, KILN_BF16, 2, {2, 8}, {8, 1}}},
     {"top_k", KILN_VALUE_INT, 0, {.integer = 2}}},
    {"gemm_quant",
     {"a", "b", "out"},
     {{1, 0, KILN_F32, 2, {2, 256}, {256, 1}},
      {4, 16, KILN_Q4_K, 2, {3, 256}, {512, 1}},
      {2, 0, KILN_F32, 2, {2, 3}, {3, 1}}},
     {"act", KILN_VALUE_TEXT, 0, {.text = "relu"}}},
    {"embedding",
     {"weight", "ids", "out"},
     {{1, 65451, KILN_MXFP4, 2, {3, 32}, {64, 1}},
      {3, 0, KILN_I32, 1, {2}, {1}},
      {1, 0, KILN_F16, 2, {2, 32}, {32, 1}}},
     {"out_dtype", KILN_VALUE_TEXT, 0, {.text = "f16"}}},
    {"quantize",
     {"x", "q", "scale", "zero"},
     {{1, 0, KILN_F16, 3, {2, 3, 5}, {15, 5, 1}},
      {2, 0, KILN_U4, 3, {2, 3, 5}, {15, 5, 1}},
      {3, 0, KILN_F16, 3, {2, 3, 2}, {6, 2, 1}},
      {3, 64, KILN_U8, 3, {2, 3, 2}, {6, 2, 1}}},
     {"block", KILN_VALUE_TEXT, 0, {.text = "1,4"}}},
};

static unsigned char job[LIMIT_JOB_BYTES];

static size_t write_job(struct seed seed, int64_t distortions) {
    struct writer writer;
    struct error never;
    int64_t count = 1;
    while (count < MOST_OPERANDS && seed.names[count])
        count++;
    while (distortions-- > 0)
        distort(&seed.views[random_between(&fuzz_state, 0, count - 1)]);
    writer_init(&writer, job, sizeof job);
    put_map(&writer, NULL, 3);
    put_text(&writer, "op", seed.op);
    put_map(&writer, "operands", (size_t)count);
    for (int64_t i = 0; i < count; i++)
        put_view(&writer, seed.names[i], &seed.views[i], &never);
    put_map(&writer, "params", 1);
    put_param(&writer, &seed.param, &never);
    return writer.size;
}

static int write_corpus(const char *dir) {
    for (int i = 0; i < COUNT(SEEDS); i++)
        if (!save_input(dir, i, job, write_job(SEEDS[i], 0)))
            return 1;
    return 0;
}

int main(int count, char **words) {
    static const kiln_status MUST_OCCUR[] = {
        KILN_OK,         KILN_UNKNOWN_OP, KILN_BAD_OPERAND, KILN_BAD_PARAMETER,
        KILN_BAD_SHAPE,  KILN_BAD_DTYPE,  KILN_BAD_HANDLE,  KILN_OUT_OF_BOUNDS,
        KILN_MISALIGNED, KILN_OVERLAP,    KILN_READ_ONLY,   KILN_BAD_MESSAGE};
    if (count > 1)
        return write_corpus(words[1]);
    for (int i = 0; i < COUNT(SEEDS); i++)
        try_input(job, write_job(SEEDS[i], 0));
    bool seeds_pass = fuzz_outcomes[KILN_OK] == COUNT(SEEDS);
    printf("%zu of %d seeds are valid\n", fuzz_outcomes[KILN_OK], (int)COUNT(SEEDS));
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = write_job(PICK(SEEDS), random_between(&fuzz_state, 0, 3));
        for (int64_t hits = round % 2 ? random_between(&fuzz_state, 1, 3) : 0; hits > 0; hits--)
            size = damage(job, size);
        try_input(job, size);
    }
    return !all_occurred(MUST_OCCUR, COUNT(MUST_OCCUR)) || !seeds_pass;
}
