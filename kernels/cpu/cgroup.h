/* The limits that control groups, version 1 or 2, put on a process. */
#ifndef KILN_KERNELS_CPU_CGROUP_H
#define KILN_KERNELS_CPU_CGROUP_H

/* Infinite where there is no limit. */
struct cgroup_limits {
    double cpus, memory_size;
};

/* The tightest over the groups that the file `membership` lists and their ancestors, mounted at `root`. */
struct cgroup_limits cgroup_limits(const char *membership, const char *root);

#endif
