#include "server/weights/binding.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/weights/names.h"

enum {
    PARTIAL_PIECES_PER_CONNECTION = 4
};

enum outcome {
    AGREED,
    PARTED,
    FAILED
};

static void drop_partial(struct binding *binding) {
    binding->tenant->partial_pieces -= binding->partial != NULL;
    free(binding->partial);
    binding->partial = NULL;
}

static void let_go(struct binding *binding) {
    if (!binding->weights)
        return;
    weights_pin(binding->weights, binding->tenant);
    weights_unpin(binding->weights);
    binding->weights = NULL;
}

static void unbind(struct binding *binding) {
    drop_partial(binding);
    let_go(binding);
    free(binding);
}

void binding_abandon(struct buffer *buffer) {
    drop_partial(buffer->binding);
    let_go(buffer->binding);
    buffer->binding->failed = true;
}

static bool make_buffer(struct catalog *catalog, struct tenant *tenant, uint64_t size, struct buffer **buffer,
                        struct error *error) {
    struct binding *binding = malloc(sizeof *binding);
    if (!binding)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to track weights");
    *binding = (struct binding){.catalog = catalog, .tenant = tenant, .mark = size};
    return buffer_bind(catalog->store, size, binding, unbind, buffer, error);
}

bool binding_create(struct catalog *catalog, struct tenant *tenant, uint64_t size, struct buffer **buffer,
                    struct error *error) {
    if (size > tenant->device_memory.limit)
        return quota_refuse(&tenant->device_memory, size, error);
    return allocator_check_size(catalog->store->allocator, size, error) &&
           make_buffer(catalog, tenant, size, buffer, error);
}

/* Other threads go by `unwritten`, so that is set last. */
static void complete(struct buffer *buffer) {
    const struct weights *weights = buffer->binding->weights;
    buffer->address = weights->address;
    buffer->identity = weights->identity;
    buffer->unwritten = 0;
}

bool binding_attach(struct catalog *catalog, struct tenant *tenant, const char *name, struct buffer **buffer,
                    struct error *error) {
    if (!make_buffer(catalog, tenant, 0, buffer, error))
        return false;
    if (!names_attach(catalog, tenant, name, &(*buffer)->binding->weights, error)) {
        buffer_drop(*buffer);
        *buffer = NULL;
        return false;
    }
    (*buffer)->size = (*buffer)->binding->weights->size;
    complete(*buffer);
    return true;
}

void part_hash(struct part *part, const struct catalog *catalog) {
    part->hash = XXH3_64bits_withSeed(part->data, part->size, catalog->seed);
    part->hashed = true;
}

/* Points *data at a stored piece, which is copied to `memory` unless the host can read the device's. */
static bool fetch(const struct weights *weights, size_t index, size_t size, struct piece_memory *memory,
                  const char **data, struct error *error) {
    struct device *device = weights->catalog->store->device;
    uint64_t address = weights->address + (uint64_t)index * PIECE_BYTES;
    *data = (const char *)(uintptr_t)address;
    if (device->info.reads_host_memory)
        return true;
    if (!piece_pool_take(&weights->catalog->pieces, size, memory, error))
        return false;
    *data = memory->data;
    return device->ops->read(device, address, memory->data, size, error);
}

static enum outcome compare(const struct weights *weights, size_t index, const struct part *piece,
                            struct error *error) {
    struct piece_memory memory = {0};
    const char *stored;
    enum outcome outcome = FAILED;
    if (fetch(weights, index, piece->size, &memory, &stored, error))
        outcome = memcmp(stored, piece->data, piece->size) == 0 ? AGREED : PARTED;
    piece_pool_give(&weights->catalog->pieces, memory);
    return outcome;
}

static enum outcome extend(struct weights *weights, size_t index, const struct part *piece,
                           struct error *error) {
    struct catalog *catalog = weights->catalog;
    struct device *device = catalog->store->device;
    bool written =
        piece->size == 0 || device->ops->write(device, weights->address + (uint64_t)index * PIECE_BYTES,
                                               piece->data, piece->size, error);
    pthread_mutex_lock(&catalog->lock);
    weights->filled += written;
    weights->writing = false;
    pthread_cond_broadcast(&catalog->written);
    pthread_mutex_unlock(&catalog->lock);
    return written ? AGREED : FAILED;
}

/* The caller agrees with the copy on every piece before this one. */
static enum outcome follow(struct weights *weights, size_t index, uint64_t mark, const struct part *piece,
                           struct error *error) {
    struct catalog *catalog = weights->catalog;
    pthread_mutex_lock(&catalog->lock);
    if (weights->marked == index)
        weights->marks[weights->marked++] = mark;
    bool may_agree = weights->marks[index] == mark;
    while (may_agree && weights->filled == index && weights->writing)
        pthread_cond_wait(&catalog->written, &catalog->lock);
    bool is_first = may_agree && weights->filled == index;
    weights->writing |= is_first;
    pthread_mutex_unlock(&catalog->lock);
    if (is_first)
        return extend(weights, index, piece, error);
    if (!may_agree)
        return PARTED;
    return piece->size ? compare(weights, index, piece, error) : AGREED;
}

static enum outcome catch_up(struct weights *weights, const struct weights *before, size_t count,
                             struct error *error) {
    enum outcome outcome = AGREED;
    for (size_t index = 0; index < count && outcome == AGREED; index++) {
        struct piece_memory memory = {0};
        struct part piece = {.size = PIECE_BYTES};
        outcome = fetch(before, index, piece.size, &memory, &piece.data, error)
                      ? follow(weights, index, before->marks[index], &piece, error)
                      : FAILED;
        piece_pool_give(&weights->catalog->pieces, memory);
    }
    return outcome;
}

static enum outcome join(struct binding *binding, struct weights *before, const struct prefix *prefix,
                         const struct part *piece, bool exclusive, struct error *error) {
    bool inherited;
    if (!catalog_choose(binding->catalog, binding->tenant, prefix, exclusive, &binding->weights, error) ||
        !weights_provide(binding->weights, before, prefix->index, &inherited, error))
        return FAILED;
    enum outcome outcome = inherited ? AGREED : catch_up(binding->weights, before, prefix->index, error);
    return outcome == AGREED ? follow(binding->weights, prefix->index, prefix->mark, piece, error) : outcome;
}

/* Only a collision of hashes parts an upload from the copy that it has just chosen. It then goes on alone. */
static bool move(struct buffer *buffer, uint64_t mark, const struct part *piece, struct error *error) {
    struct binding *binding = buffer->binding;
    struct weights *before = binding->weights;
    const struct prefix prefix = {buffer->size, before, binding->pieces, mark};
    binding->weights = NULL;
    if (before)
        weights_pin(before, binding->tenant);
    enum outcome outcome = join(binding, before, &prefix, piece, false, error);
    if (outcome == PARTED && (!before || before->chunk)) {
        let_go(binding);
        outcome = join(binding, before, &prefix, piece, true, error);
    }
    if (before)
        weights_unpin(before);
    if (outcome == PARTED)
        return fail(error, KILN_OUT_OF_MEMORY, "no room for %" PRIu64 " bytes on the device", buffer->size);
    return outcome == AGREED;
}

static bool add_piece(struct buffer *buffer, struct part piece, struct error *error) {
    struct binding *binding = buffer->binding;
    if (!piece.hashed)
        part_hash(&piece, binding->catalog);
    uint64_t mark = XXH3_64bits_withSeed(&piece.hash, sizeof piece.hash, binding->mark);
    enum outcome outcome =
        binding->weights ? follow(binding->weights, binding->pieces, mark, &piece, error) : PARTED;
    if (outcome == FAILED || (outcome == PARTED && !move(buffer, mark, &piece, error)))
        return false;
    binding->mark = mark;
    binding->pieces++;
    return true;
}

static bool begin_partial(struct binding *binding, size_t size, struct error *error) {
    struct tenant *tenant = binding->tenant;
    uint64_t limit = PARTIAL_PIECES_PER_CONNECTION * tenant->connections;
    if (tenant->partial_pieces >= limit)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "tenant %s already has %" PRIu64
                    " unfinished uploads that stand off a multiple of %d bytes",
                    tenant->name, limit, PIECE_BYTES);
    binding->partial = malloc(size);
    tenant->partial_pieces += binding->partial != NULL;
    return binding->partial ||
           fail(error, KILN_OUT_OF_MEMORY, "no host memory for %zu bytes of weights", size);
}

/* Pieces are always cut at the same places, however the bytes arrive. */
static bool gather(struct buffer *buffer, const struct part *part, struct error *error) {
    struct binding *binding = buffer->binding;
    uint64_t start = (uint64_t)binding->pieces * PIECE_BYTES;
    size_t whole = part_size(start, buffer->size - start), at = buffer->size - buffer->unwritten - start;
    if (part->size == whole)
        return add_piece(buffer, *part, error);
    if (!binding->partial && !begin_partial(binding, whole, error))
        return false;
    memcpy(binding->partial + at, part->data, part->size);
    if (at + part->size < whole)
        return true;
    bool added = add_piece(buffer, (struct part){.data = binding->partial, .size = whole}, error);
    drop_partial(binding);
    return added;
}

bool binding_append(struct buffer *buffer, struct part part, struct error *error) {
    if (!gather(buffer, &part, error))
        return false;
    if (part.size == buffer->unwritten)
        complete(buffer);
    else
        buffer->unwritten -= part.size;
    return true;
}
