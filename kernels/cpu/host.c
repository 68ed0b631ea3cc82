#include "kernels/cpu/host.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/cgroup.h"

enum {
    MAX_CPUS = 8192, /* the most that Linux can be built for */
    GUESSED_L1_SIZE = 32 << 10,
    GUESSED_L2_SIZE = 256 << 10,
};

static const char CGROUP_MEMBERSHIP[] = "/proc/self/cgroup", CGROUP_ROOT[] = "/sys/fs/cgroup";

enum cpu_isa host_isa(void) {
#if defined(__x86_64__)
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(ecx & bit_F16C))
        return ISA_GENERIC;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return ISA_AVX2;
    return ISA_AVX512;
#else
    return ISA_GENERIC;
#endif
}

static bool amx_granted;

static void request_amx(void) {
#if defined(__x86_64__)
    const unsigned features_leaf = 7, amx_bf16_and_tile = 1U << 22 | 1U << 24;
    const long request_permission = 0x1023, tile_data = 18; /* ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA */
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(features_leaf, 0, &eax, &ebx, &ecx, &edx);
    amx_granted = (edx & amx_bf16_and_tile) == amx_bf16_and_tile &&
                  syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#endif
}

bool host_grants_amx(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, request_amx);
    return amx_granted;
}

void host_name(char *name, size_t size) {
    char line[256], model[128] = "CPU";
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (file) {
        while (fgets(line, sizeof line, file) && sscanf(line, "model name : %127[^\n]", model) != 1)
            continue;
        fclose(file);
    }
    snprintf(name, size, "%s", model);
}

int host_threads(void) {
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    long allowed = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                                : sysconf(_SC_NPROCESSORS_ONLN);
    double quota = ceil(cgroup_limits(CGROUP_MEMBERSHIP, CGROUP_ROOT).cpus);
    return (int)fmax(1, fmin((double)allowed, quota));
}

uint64_t host_memory_size(void) {
    double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (uint64_t)fmin(physical, cgroup_limits(CGROUP_MEMBERSHIP, CGROUP_ROOT).memory_size);
}

int64_t host_cache_size(int level) {
    long size = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    size = sysconf(level == 1   ? _SC_LEVEL1_DCACHE_SIZE
                   : level == 2 ? _SC_LEVEL2_CACHE_SIZE
                                : _SC_LEVEL3_CACHE_SIZE);
#endif
    return larger(size, level == 1 ? GUESSED_L1_SIZE : GUESSED_L2_SIZE);
}
