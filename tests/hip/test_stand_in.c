/* The stand-in refuses what HIP refuses. */
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/portable/gemm_args.h"
#include "tests/hip/stand_in/stand_in.h"
#include "tests/hip/suites.h"

static struct gpu_module *module;
static struct gpu_function *function;
static struct gpu_stream *stream;
static void *memory;

static struct gate gate = {.tag = 1};
static struct portable_gemm_args nothing_to_do = {.workers = 1};
static void *arguments[] = {&gate, &nothing_to_do};

static void set_up(void) {
    setenv("HIP_STAND_IN_TARGET", finish_arch, 1);
    ck_assert_int_eq(hipModuleLoad(&module, finish_object), 0);
    ck_assert_int_eq(hipModuleGetFunction(&function, module, "gemm_finish"), 0);
    ck_assert_int_eq(hipStreamCreateWithPriority(&stream, HIP_ABI_STREAM_NON_BLOCKING, 0), 0);
    ck_assert_int_eq(hipMalloc(&memory, 64), 0);
    gate.words = (uintptr_t)memory;
}

static void tear_down(void) {
    ck_assert_int_eq(hipStreamDestroy(stream), 0);
    ck_assert_int_eq(hipFree(memory), 0);
    ck_assert_int_eq(hipModuleUnload(module), 0);
}

START_TEST(only_this_devices_objects_load) {
    struct gpu_module *other;
    ck_assert_int_eq(hipModuleGetFunction(&function, module, "gemm"), STAND_IN_NOT_FOUND);
    ck_assert_int_eq(hipModuleLoad(&other, "/proc/self/exe"), STAND_IN_INVALID_IMAGE);
    ck_assert_int_eq(hipModuleLoad(&other, "no such file"), STAND_IN_FILE_NOT_FOUND);
    setenv("HIP_STAND_IN_TARGET", strcmp(finish_arch, "gfx1150") == 0 ? "gfx1151" : "gfx1150", 1);
    ck_assert_int_eq(hipModuleLoad(&other, finish_object), STAND_IN_NO_BINARY_FOR_GPU);
}
END_TEST

static const struct {
    unsigned blocks, threads, shared_bytes;
    int code;
} LAUNCHES[] = {
    {1, PORTABLE_THREADS, 0, 0},
    {0, PORTABLE_THREADS, 0, HIP_ABI_INVALID_VALUE},
    {1, 0, 0, HIP_ABI_INVALID_VALUE},
    {1, 1025, 0, HIP_ABI_INVALID_VALUE},
    {1, PORTABLE_THREADS + 1, 0, STAND_IN_LAUNCH_FAILURE},
    {1 << 24, PORTABLE_THREADS, 0, STAND_IN_INVALID_CONFIGURATION},
    {1, PORTABLE_THREADS, (320 << 10) + 1, HIP_ABI_INVALID_VALUE},
};

START_TEST(launches_keep_to_the_limits) {
    ck_assert_int_eq(hipModuleLaunchKernel(function, LAUNCHES[_i].blocks, 1, 1, LAUNCHES[_i].threads, 1, 1,
                                           LAUNCHES[_i].shared_bytes, stream, arguments, NULL),
                     LAUNCHES[_i].code);
}
END_TEST

static int launch_with(void **given, void **extra) {
    return hipModuleLaunchKernel(function, 1, 1, 1, PORTABLE_THREADS, 1, 1, 0, stream, given, extra);
}

START_TEST(a_launch_needs_each_argument_once) {
    ck_assert_int_eq(launch_with(NULL, NULL), HIP_ABI_INVALID_VALUE);
    ck_assert_int_eq(launch_with((void *[]){&gate, NULL}, NULL), HIP_ABI_INVALID_VALUE);
    ck_assert_int_eq(launch_with(arguments, arguments), HIP_ABI_INVALID_VALUE);
}
END_TEST

START_TEST(transfers_stay_within_known_memory) {
    uint32_t host[17] = {0};
    ck_assert_int_eq(hipStreamWriteValue32(stream, host, 1, 0), HIP_ABI_INVALID_VALUE);
    ck_assert_int_eq(hipMemcpyAsync(memory, host, sizeof host, HIP_ABI_COPY_TO_DEVICE, stream),
                     HIP_ABI_INVALID_VALUE);
    ck_assert_int_eq(hipFree(host), HIP_ABI_INVALID_VALUE);
    ck_assert_int_eq(hipHostUnregister(host), STAND_IN_NOT_REGISTERED);
    ck_assert_int_eq(hipStreamWriteValue32(stream, (uint32_t *)memory + 15, 7, 0), 0);
    ck_assert_int_eq(hipMemcpyAsync(host, memory, 64, HIP_ABI_COPY_TO_HOST, stream), 0);
    ck_assert_int_eq(hipStreamSynchronize(stream), 0);
    ck_assert_uint_eq(host[15], 7);
}
END_TEST

TCase *stand_in_tests(void) {
    TCase *tests = tcase_create("stand-in");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_this_devices_objects_load);
    tcase_add_loop_test(tests, launches_keep_to_the_limits, 0, sizeof LAUNCHES / sizeof *LAUNCHES);
    tcase_add_test(tests, a_launch_needs_each_argument_once);
    tcase_add_test(tests, transfers_stay_within_known_memory);
    return tests;
}
