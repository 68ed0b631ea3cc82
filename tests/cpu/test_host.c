/* How the device sizes itself: affinity, control groups and options. */
#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/cpu/cgroup.h"
#include "tests/cpu/fixture.h"

static const struct {
    const char *files[5][2];
    double cpus, memory_size;
} CGROUPS[] = {
    {{{"self", "0::/a/b\n"}, {"a/b/cpu.max", "max 100000\n"}, {"a/b/memory.max", "max\n"}},
     INFINITY,
     INFINITY},
    {{{"self", "0::/a/b\n"},
      {"a/b/cpu.max", "400000 100000\n"},
      {"a/cpu.max", "75000 50000\n"},
      {"a/b/memory.max", "4096\n"}},
     1.5,
     4096},
    {{{"self", "0::/outside/the/container\n"}, {"cpu.max", "200000 100000\n"}}, 2, INFINITY},
    {{{"self", "5:memory:/job\n4:cpu,cpuacct:/job\n\n0::/\n"},
      {"cpu,cpuacct/job/cpu.cfs_quota_us", "300000\n"},
      {"cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"},
      {"memory/memory.limit_in_bytes", "8192\n"}},
     3,
     8192},
    {{{"self", "1:cpu:/\n"}, {"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
     INFINITY,
     INFINITY},
};

static void write_file(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

START_TEST(the_tightest_cgroup_limit_holds) {
    char root[] = "/tmp/kiln-cgroup-XXXXXX", membership[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(root));
    for (int i = 0; CGROUPS[_i].files[i][0]; i++)
        write_file(root, CGROUPS[_i].files[i][0], CGROUPS[_i].files[i][1]);
    snprintf(membership, sizeof membership, "%s/self", root);
    struct cgroup_limits limits = cgroup_limits(membership, root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    ck_assert_double_eq(limits.cpus, CGROUPS[_i].cpus);
    ck_assert_double_eq(limits.memory_size, CGROUPS[_i].memory_size);
}
END_TEST

START_TEST(threads_follow_the_affinity_mask) {
    cpu_set_t before, one;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    int cpu = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    struct device *device = open_cpu(ISA_GENERIC, 0);
    sched_setaffinity(0, sizeof before, &before);
    ck_assert_int_eq(device->info.units, 1);
    ck_assert_str_eq(device->info.tables[0], "cpu");
    ck_assert_str_eq(device->info.tables[1], "");
    device->ops->close(device);
}
END_TEST

START_TEST(bad_options_are_named) {
    struct device *device = NULL;
    struct error error;
    ck_assert(!cpu_device_open(&(struct device_options){.cpu_isa = "sse9"}, &device, &error));
    ck_assert_int_eq(error.status, KILN_NO_DEVICE);
    ck_assert_ptr_nonnull(strstr(error.message, "sse9"));
    ck_assert(!cpu_device_open(&(struct device_options){.cpu_threads = -3}, &device, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "-3"));
}
END_TEST

TCase *host_tests(void) {
    TCase *tests = tcase_create("host");
    tcase_add_loop_test(tests, the_tightest_cgroup_limit_holds, 0, COUNT(CGROUPS));
    tcase_add_test(tests, threads_follow_the_affinity_mask);
    tcase_add_test(tests, bad_options_are_named);
    return tests;
}
