#include "kernels/cpu/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A file's first or second number; NaN, which fmin ignores, for "max", -1 or a missing file. */
static double read_number(const char *directory, const char *name, bool second) {
    char path[PATH_MAX], text[64] = "";
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return NAN;
    FILE *file = fopen(path, "re");
    if (!file)
        return NAN;
    const char *line = fgets(text, sizeof text, file);
    fclose(file);
    const char *field = line && second ? strchr(line, ' ') : line;
    double value = field ? strtod(field, NULL) : 0;
    return value > 0 ? value : NAN;
}

static void tighten(struct cgroup_limits *limits, const char *directory) {
    double cpus_v2 = read_number(directory, "cpu.max", false) / read_number(directory, "cpu.max", true);
    double cpus_v1 = read_number(directory, "cpu.cfs_quota_us", false) /
                     read_number(directory, "cpu.cfs_period_us", false);
    double memory_v2 = read_number(directory, "memory.max", false);
    double memory_v1 = read_number(directory, "memory.limit_in_bytes", false);
    limits->cpus = fmin(limits->cpus, fmin(cpus_v2, cpus_v1));
    limits->memory_size = fmin(limits->memory_size, fmin(memory_v2, memory_v1));
}

/* `line` is "ID:CONTROLLERS:PATH". In a container the path may not exist, and the mount is the group. */
static void walk_to_root(struct cgroup_limits *limits, const char *root, char *line) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    if (!group || (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")))
        return;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char directory[PATH_MAX];
        *end = '\0';
        if (snprintf(directory, sizeof directory, "%s/%s%s", root, controllers, group) < PATH_MAX)
            tighten(limits, directory);
    }
}

struct cgroup_limits cgroup_limits(const char *membership, const char *root) {
    struct cgroup_limits limits = {INFINITY, INFINITY};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file))
        walk_to_root(&limits, root, line);
    fclose(file);
    return limits;
}
