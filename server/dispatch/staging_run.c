/* The image of a program's run. Operands whose ranges of host memory overlap form a cluster. A cluster of one
 * view is packed as a job's operand is, and any other is mirrored. */
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/overlap.h"
#include "server/dispatch/staging.h"

struct member {
    struct run_operand *operand;
    uint64_t low, high; /* host addresses */
};

struct cluster {
    struct member *first, *end;
    uint64_t low, high;
    bool one_view;
    unsigned use;
};

static int by_low_address(const void *first, const void *second) {
    const struct member *a = first, *b = second;
    return (a->low > b->low) - (a->low < b->low);
}

static unsigned use_of(const struct cluster *cluster) {
    size_t first_read = SIZE_MAX, first_write = SIZE_MAX;
    for (const struct member *member = cluster->first; member < cluster->end; member++) {
        const struct run_operand *operand = member->operand;
        if (operand->use & STAGING_READ && operand->op < first_read)
            first_read = operand->op;
        if (operand->use & STAGING_WRITTEN && operand->op < first_write)
            first_write = operand->op;
    }
    bool needs_old_content = first_read != SIZE_MAX && (!cluster->one_view || first_read <= first_write);
    return (needs_old_content ? STAGING_READ : 0) | (first_write != SIZE_MAX ? STAGING_WRITTEN : 0);
}

static struct cluster cluster_from(struct member *first, const struct member *end) {
    struct cluster cluster = {first, first + 1, first->low, first->high, .one_view = true};
    for (; cluster.end < end && cluster.end->low < cluster.high; cluster.end++) {
        cluster.high = cluster.end->high > cluster.high ? cluster.end->high : cluster.high;
        cluster.one_view &= same_view(&first->operand->tensor, &cluster.end->operand->tensor);
    }
    cluster.use = use_of(&cluster);
    return cluster;
}

static void pack_cluster(struct staging *staging, const struct cluster *cluster) {
    struct staged_view *view = &staging->views[staging->view_count++];
    for (const struct member *member = cluster->first; member < cluster->end; member++) {
        *view = staging_pack(&member->operand->tensor);
        member->operand->tensor.address = staging->address + staging->size;
    }
    view->offset = staging->size;
    staging->size = round_up(view->offset + view->size, DEVICE_ALIGNMENT);
}

/* `shift` turns a host address into an offset in the image. Ranges that touch go up as one. */
static void mirror_reads(struct staging *staging, const struct cluster *cluster, uint64_t shift) {
    struct tensor *range = NULL;
    for (const struct member *member = cluster->first; member < cluster->end; member++) {
        if (!(member->operand->use & STAGING_READ))
            continue;
        if (!range || member->low > range->address + (uint64_t)range->shape[0]) {
            struct mirrored_view *view = &staging->mirrored[staging->mirrored_count++];
            *view = mirror_describe(&(struct tensor){.address = member->low, .dtype = KILN_U8},
                                    member->low + shift, false);
            range = &view->tensor;
        }
        range->shape[0] = larger(range->shape[0], (int64_t)(member->high - range->address));
    }
}

/* Each view is scattered by itself, so their number bounds the work for one piece. */
static bool mirror_writes(struct staging *staging, const struct cluster *cluster, uint64_t shift,
                          struct error *error) {
    const struct tensor *seen[STAGING_MOST_OVERLAPPING_OUTPUTS];
    int count = 0;
    for (const struct member *member = cluster->first; member < cluster->end; member++) {
        const struct tensor *tensor = &member->operand->tensor;
        if (!(member->operand->use & STAGING_WRITTEN))
            continue;
        int at = 0;
        while (at < count && !same_view(seen[at], tensor))
            at++;
        if (at < count)
            continue;
        if (count == STAGING_MOST_OVERLAPPING_OUTPUTS)
            return fail(error, KILN_LIMIT_EXCEEDED,
                        "the program writes one range of a shared buffer through more than %d views; "
                        "write a temporary or a device buffer instead",
                        STAGING_MOST_OVERLAPPING_OUTPUTS);
        seen[count++] = tensor;
        staging->mirrored[staging->mirrored_count++] = mirror_describe(tensor, tensor->address + shift, true);
    }
    return true;
}

static bool mirror_cluster(struct staging *staging, const struct cluster *cluster, struct error *error) {
    uint64_t shift = staging->size + cluster->low % DEVICE_ALIGNMENT - cluster->low;
    mirror_reads(staging, cluster, shift);
    if (!mirror_writes(staging, cluster, shift, error))
        return false;
    for (const struct member *member = cluster->first; member < cluster->end; member++)
        member->operand->tensor.address += staging->address + shift;
    staging->size = round_up(cluster->high + shift, DEVICE_ALIGNMENT);
    return true;
}

struct survey {
    struct member *members;
    struct cluster *clusters;
    size_t cluster_count, packed_count, mirrored_members;
};

static void find_clusters(struct survey *survey, struct run_operand *operands, size_t count) {
    struct member *members = survey->members;
    for (size_t i = 0; i < count; i++) {
        uint64_t address = operands[i].tensor.address;
        struct extent extent;
        tensor_extent(&operands[i].tensor, &extent);
        members[i] =
            (struct member){&operands[i], address + (uint64_t)extent.low, address + (uint64_t)extent.high};
    }
    qsort(members, count, sizeof *members, by_low_address);
    for (struct member *next = members; next < members + count;) {
        struct cluster cluster = cluster_from(next, members + count);
        survey->clusters[survey->cluster_count++] = cluster;
        survey->packed_count += cluster.one_view;
        survey->mirrored_members += cluster.one_view ? 0 : (size_t)(cluster.end - cluster.first);
        next = cluster.end;
    }
}

static bool place_clusters(struct staging *staging, const struct survey *survey, unsigned use,
                           struct error *error) {
    for (size_t i = 0; i < survey->cluster_count; i++) {
        const struct cluster *cluster = &survey->clusters[i];
        if (cluster->use != use)
            continue;
        if (cluster->one_view)
            pack_cluster(staging, cluster);
        else if (!mirror_cluster(staging, cluster, error))
            return false;
    }
    return true;
}

static bool place_all(struct staging *staging, const struct survey *survey, struct error *error) {
    if (!place_clusters(staging, survey, STAGING_READ, error))
        return false;
    staging->download_start = staging->size;
    if (!place_clusters(staging, survey, STAGING_READ | STAGING_WRITTEN, error))
        return false;
    staging->upload_end = staging->size;
    return place_clusters(staging, survey, STAGING_WRITTEN, error);
}

static bool no_memory(struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory to stage a run");
}

/* An operand in place goes up and comes down, so it may take two mirrored views. */
static bool lay_out(const struct survey *survey, uint64_t address, struct staging **staging,
                    struct error *error) {
    struct staging *created = calloc(1, sizeof *created + survey->packed_count * sizeof *created->views +
                                            2 * survey->mirrored_members * sizeof *created->mirrored);
    if (!created)
        return no_memory(error);
    created->address = address;
    created->mirrored = (struct mirrored_view *)(created->views + survey->packed_count);
    if (!place_all(created, survey, error)) {
        free(created);
        return false;
    }
    *staging = created;
    return true;
}

bool staging_create_run(struct run_operand *operands, size_t count, uint64_t address,
                        struct staging **staging, struct error *error) {
    struct survey survey = {.members = malloc(count * sizeof *survey.members),
                            .clusters = malloc(count * sizeof *survey.clusters)};
    bool allocated = survey.members && survey.clusters;
    if (allocated)
        find_clusters(&survey, operands, count);
    bool created = allocated ? lay_out(&survey, address, staging, error) : no_memory(error);
    free(survey.members);
    free(survey.clusters);
    return created;
}
