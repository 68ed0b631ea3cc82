/* The query `copies`: the stored weights by rising id, a reply's worth at a time. */
#include <stdlib.h>
#include <string.h>

#include "server/daemon.h"
#include "server/watch/viewer.h"
#include "server/weights/names.h"

/* What each map takes at most of a reply's values and bytes, without a name's own text. */
enum {
    MOST_NAMES = 64,
    MOST_HOLDERS = 256,
    COPY_VALUES = 17,
    ITEM_VALUES = 7,
    MAP_BYTES = 128,
};

struct copy {
    const struct weights *weights;
    size_t names, holders; /* that the viewer sees */
    size_t name_bytes;     /* of those that are listed */
    uint64_t buffers;
    bool preloaded;
};

static size_t at_most(size_t count, size_t most) {
    return count < most ? count : most;
}

static bool sees_name(struct viewer viewer, const struct name *name) {
    return viewer.sees_all || (viewer.tenant && name_scope_for(name, viewer.tenant));
}

static struct copy survey(const struct weights *weights, struct viewer viewer) {
    struct copy copy = {.weights = weights};
    for (const struct name *name = TAILQ_FIRST(&weights->names); name; name = TAILQ_NEXT(name, link)) {
        if (!sees_name(viewer, name))
            continue;
        copy.name_bytes += copy.names++ < MOST_NAMES ? strlen(name->text) : 0;
        copy.preloaded |= name->section != NULL;
    }
    for (const struct holding *each = LIST_FIRST(&weights->holdings); each; each = LIST_NEXT(each, link)) {
        copy.holders += viewer_sees(viewer, each->tenant);
        copy.buffers += viewer_sees(viewer, each->tenant) ? each->buffers : 0;
    }
    return copy;
}

static void put_name(struct writer *writer, const struct name *name) {
    bool is_group = name->publisher && strcmp(name->scope, name->publisher->name) != 0;
    put_map(writer, NULL, 3);
    put_text(writer, "name", name->text);
    put_text(writer, "scope", name->section ? "preloaded" : is_group ? "group" : "tenant");
    put_text(writer, "owner", name->scope + (is_group ? strlen(GROUP_PREFIX) : 0));
}

static void put_names(struct writer *writer, const struct copy *copy, struct viewer viewer) {
    size_t left = at_most(copy->names, MOST_NAMES);
    put_uint(writer, "name_count", copy->names);
    put_array(writer, "names", left);
    for (const struct name *name = TAILQ_FIRST(&copy->weights->names); left; name = TAILQ_NEXT(name, link)) {
        if (!sees_name(viewer, name))
            continue;
        put_name(writer, name);
        left--;
    }
}

static void put_holders(struct writer *writer, const struct copy *copy, struct viewer viewer) {
    size_t left = at_most(copy->holders, MOST_HOLDERS);
    put_uint(writer, "holder_count", copy->holders);
    put_array(writer, "holders", left);
    for (const struct holding *each = LIST_FIRST(&copy->weights->holdings); left;
         each = LIST_NEXT(each, link)) {
        if (!viewer_sees(viewer, each->tenant))
            continue;
        put_map(writer, NULL, 2);
        put_text(writer, "tenant", each->tenant->name);
        put_uint(writer, "buffers", each->buffers);
        left--;
    }
}

static void put_copy(struct writer *writer, const struct copy *copy, struct viewer viewer) {
    const struct weights *weights = copy->weights;
    bool complete = weights->filled == weights->pieces;
    const char *state = copy->preloaded ? "preloaded" : weights->users ? "in_use" : "cached";
    put_map(writer, NULL, 8);
    put_uint(writer, "id", weights->identity);
    put_uint(writer, "bytes", weights->size);
    put_text(writer, "state", complete ? state : "uploading");
    put_uint(writer, "saved_bytes", complete && copy->buffers ? (copy->buffers - 1) * weights->size : 0);
    put_names(writer, copy, viewer);
    put_holders(writer, copy, viewer);
}

/* With no `copies`, it only counts. */
static size_t gather(const struct weights_list *list, struct viewer viewer, uint64_t from,
                     struct copy *copies) {
    size_t count = 0;
    for (const struct weights *each = TAILQ_FIRST(list); each; each = TAILQ_NEXT(each, link)) {
        if (each->identity < from)
            continue;
        struct copy copy = survey(each, viewer);
        if (!viewer.sees_all && !copy.names && !copy.holders &&
            !(viewer.tenant && weights_shared_with_locked(each, viewer.tenant)))
            continue;
        if (copies)
            copies[count] = copy;
        count++;
    }
    return count;
}

static int by_identity(const void *one, const void *other) {
    uint64_t left = ((const struct copy *)one)->weights->identity;
    uint64_t right = ((const struct copy *)other)->weights->identity;
    return (left > right) - (left < right);
}

static size_t count_that_fit(const struct copy *copies, size_t count) {
    size_t values = COPY_VALUES, bytes = MAP_BYTES;
    for (size_t i = 0; i < count; i++) {
        size_t items = at_most(copies[i].names, MOST_NAMES) + at_most(copies[i].holders, MOST_HOLDERS);
        values += COPY_VALUES + items * ITEM_VALUES;
        bytes += (1 + items) * MAP_BYTES + copies[i].name_bytes;
        if (values > LIMIT_VALUES || bytes > LIMIT_REPLY_BYTES)
            return i;
    }
    return count;
}

static bool put_copies_locked(struct request *request, struct viewer viewer, uint64_t from) {
    const struct catalog *catalog = &request->daemon->catalog;
    size_t in_use = gather(&catalog->in_use, viewer, from, NULL);
    size_t count = in_use + gather(&catalog->cached, viewer, from, NULL);
    struct copy *copies = calloc(count + 1, sizeof *copies);
    if (!copies)
        return fail(&request->error, KILN_OUT_OF_MEMORY, "no host memory for the list of weights");
    gather(&catalog->in_use, viewer, from, copies);
    gather(&catalog->cached, viewer, from, copies + in_use);
    qsort(copies, count, sizeof *copies, by_identity);
    size_t listed = count_that_fit(copies, count);
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 1 + (listed < count));
    if (listed < count)
        put_uint(writer, "next", copies[listed].weights->identity);
    put_array(writer, "copies", listed);
    for (size_t i = 0; i < listed; i++)
        put_copy(writer, &copies[i], viewer);
    free(copies);
    return true;
}

bool start_copies(struct request *request) {
    struct catalog *catalog = &request->daemon->catalog;
    struct viewer viewer = viewer_of(request);
    uint64_t from = 0;
    if (!message_read(&request->message.data, &request->error, OPTIONAL("from", FIELD_UINT, &from)))
        return false;
    pthread_mutex_lock(&catalog->lock);
    bool listed = put_copies_locked(request, viewer, from);
    pthread_mutex_unlock(&catalog->lock);
    if (listed)
        request_succeed(request);
    return listed;
}
