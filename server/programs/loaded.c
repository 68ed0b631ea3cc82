#include "server/programs/loaded.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/overlap.h"
#include "kernels/program/recording.h"
#include "protocol/ring.h"
#include "protocol/values.h"
#include "server/dispatch/decoder.h"
#include "server/merge/candidate.h"

/* The temporaries are the first regions, and each buffer gets the next one when it is first named. */
struct loader {
    const struct recording *recording;
    struct buffer_table *table;
    struct program *program;
    size_t temporaries; /* declared so far */
    size_t most_regions;
    int32_t *slots; /* a hash table from a buffer's id to 1 + its region */
    size_t slot_count;
    struct buffer **held;
    size_t held_count;
    int64_t most_steps; /* of overlap_steps */
};

static bool within(uint64_t value, const char *what, uint64_t limit, struct error *error) {
    return value <= limit ||
           fail(error, KILN_LIMIT_EXCEEDED, "the program has %" PRIu64 " %s; the limit is %" PRIu64, value,
                what, limit);
}

bool recording_check_limits(const struct recording *recording, struct error *error) {
    if (recording->max_rows == 0)
        return fail(error, KILN_BAD_MESSAGE, "'max_rows' must be at least 1");
    return within(recording->max_rows, "rows", LIMIT_PROGRAM_ROWS, error) &&
           within(recording->op_count, "ops", LIMIT_PROGRAM_OPS, error) &&
           within(recording->temporary_count, "temporaries", LIMIT_PROGRAM_TEMPORARIES, error) &&
           within(recording->size, "bytes of recording", LIMIT_RECORDING_BYTES, error);
}

static struct region region_of(struct buffer *buffer) {
    enum region_kind kind = buffer->kind == BUFFER_WEIGHTS  ? REGION_WEIGHTS
                            : buffer->kind == BUFFER_SHARED ? REGION_SHARED
                                                            : REGION_DEVICE;
    return (struct region){.kind = kind,
                           .address = buffer->address,
                           .size = buffer->size,
                           .identity = buffer->identity,
                           .owner = buffer};
}

static bool add_buffer(struct loader *loader, uint64_t id, struct error *error) {
    struct program *program = loader->program;
    struct buffer *buffer;
    if (program->region_count == loader->most_regions)
        return fail(error, KILN_LIMIT_EXCEEDED, "a program may name at most %d buffers and temporaries",
                    PROGRAM_MAX_REGIONS);
    if (!buffer_table_find(loader->table, id, &buffer, error))
        return false;
    loader->held[loader->held_count++] = buffer;
    program->regions[program->region_count++] = region_of(buffer);
    return buffer->released ? buffer_table_unknown(id, error) : buffer_check_written(buffer, error);
}

static bool find_region(struct loader *loader, uint64_t id, int32_t *region, struct error *error) {
    const struct program *program = loader->program;
    if (id >= FIRST_TEMPORARY_ID) {
        uint64_t index = id - loader->recording->first_temporary;
        if (index >= loader->temporaries)
            return fail(error, KILN_BAD_HANDLE, "%" PRIu64 " is not a temporary of this program", id);
        *region = (int32_t)index;
        return true;
    }
    size_t slot = id % loader->slot_count;
    while (loader->slots[slot] &&
           ((struct buffer *)program->regions[loader->slots[slot] - 1].owner)->id != id)
        slot = (slot + 1) % loader->slot_count;
    if (!loader->slots[slot]) {
        if (!add_buffer(loader, id, error))
            return false;
        loader->slots[slot] = (int32_t)program->region_count;
    }
    *region = loader->slots[slot] - 1;
    return true;
}

static bool resolve(void *context, int index, const kiln_tensor *view, struct tensor *tensor,
                    struct error *error) {
    struct loader *loader = context;
    struct program *program = loader->program;
    int32_t region;
    return find_region(loader, view->buffer, &region, error) &&
           recording_resolve(program, &program->ops[program->op_count], index, region, view, tensor, error);
}

static bool miscounted(const struct recording *recording, struct error *error) {
    return fail(error, KILN_BAD_MESSAGE,
                "the recording does not hold the %" PRIu64 " ops and %" PRIu64 " temporaries that it claims",
                recording->op_count, recording->temporary_count);
}

static bool check_effort(const struct loader *loader, struct error *error) {
    return overlap_steps() <= loader->most_steps ||
           fail(error, KILN_LIMIT_EXCEEDED,
                "the views so far are too tangled to check for overlap in the limit of %d steps",
                RECORDING_OVERLAP_STEPS);
}

static bool check_on_device(const struct op *op, struct error *error) {
    return !op->has_host_step ||
           fail(error, KILN_UNSUPPORTED, "%s has a step on the host, so it runs only as a job of its own",
                op->name);
}

static bool load_op(struct loader *loader, const void *body, size_t size, struct error *error) {
    struct program *program = loader->program;
    if (program->op_count == loader->recording->op_count)
        return miscounted(loader->recording, error);
    struct program_op *op = &program->ops[program->op_count];
    recording_start_op(op, (int32_t)program->op_count);
    if (!decode_call(body, size, resolve, loader, &op->call, error) || !check_on_device(op->call.op, error) ||
        !recording_check_op(program, op, error) || !check_effort(loader, error))
        return program_blame(op->number, error);
    program->op_count++;
    return true;
}

static bool describe_temporary(const void *body, size_t size, int64_t max_rows, struct region *region,
                               struct error *error) {
    msgpack_unpacked message;
    kiln_tensor view;
    if (!message_open(&message, body, size, error))
        return false;
    bool read = read_view(&message.data, &view, error);
    message_close(&message);
    return read && recording_describe_temporary(&view, max_rows, region, error);
}

static bool load_temporary(struct loader *loader, const void *body, size_t size, struct error *error) {
    struct program *program = loader->program;
    if (loader->temporaries == loader->recording->temporary_count)
        return miscounted(loader->recording, error);
    if (!describe_temporary(body, size, program->max_rows, &program->regions[loader->temporaries], error)) {
        error_prefix(error, "temporary %zu", loader->temporaries);
        return false;
    }
    loader->temporaries++;
    return true;
}

static bool load_entry(struct loader *loader, uint64_t *at, struct error *error) {
    const struct recording *recording = loader->recording;
    struct entry_header header = {0};
    char body[LIMIT_JOB_BYTES];
    uint64_t left = recording->size - *at;
    if (left >= sizeof header)
        memcpy(&header, recording->data + *at, sizeof header);
    if (left < sizeof header + header.size || header.size > sizeof body)
        return fail(error, KILN_BAD_MESSAGE,
                    "the entry at byte %" PRIu64 " of the recording is cut short or over %d bytes", *at,
                    LIMIT_JOB_BYTES);
    memcpy(body, recording->data + *at + sizeof header, header.size);
    *at += sizeof header + header.size;
    if (header.kind == ENTRY_JOB && !header.flags)
        return load_op(loader, body, header.size, error);
    if (header.kind == ENTRY_TEMPORARY && !header.flags)
        return load_temporary(loader, body, header.size, error);
    return fail(error, KILN_UNSUPPORTED, "kiln " KILN_VERSION " records no entry of kind %u with flags 0x%x",
                header.kind, header.flags);
}

static bool no_memory(struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a program");
}

static bool start(struct loader *loader, struct error *error) {
    const struct recording *recording = loader->recording;
    struct program *program = loader->program;
    loader->most_regions = (size_t)smaller(
        (int64_t)(recording->temporary_count + recording->op_count * OP_MAX_OPERANDS), PROGRAM_MAX_REGIONS);
    loader->most_steps = overlap_steps() + RECORDING_OVERLAP_STEPS;
    loader->slot_count = 2 * loader->most_regions + 1;
    loader->slots = calloc(loader->slot_count, sizeof *loader->slots);
    loader->held = malloc((loader->most_regions + 1) * sizeof(struct buffer *));
    program->max_rows = (int64_t)recording->max_rows;
    program->region_count = recording->temporary_count;
    program->regions = malloc((loader->most_regions + 1) * sizeof *program->regions);
    program->ops = malloc((recording->op_count + 1) * sizeof *program->ops);
    return (loader->slots && loader->held && program->regions && program->ops) || no_memory(error);
}

static bool load(struct loader *loader, struct error *error) {
    const struct recording *recording = loader->recording;
    if (!start(loader, error))
        return false;
    for (uint64_t at = 0; at < recording->size;)
        if (!load_entry(loader, &at, error))
            return false;
    if (loader->program->op_count != recording->op_count || loader->temporaries != recording->temporary_count)
        return miscounted(recording, error);
    return recording_finish(loader->program, error);
}

static bool hold_buffers(struct loaded_program *loaded, struct error *error) {
    const struct program *program = &loaded->program;
    loaded->buffers = calloc(program->region_count + 1, sizeof(struct buffer *));
    if (!loaded->buffers)
        return no_memory(error);
    for (size_t i = 0; i < program->region_count; i++)
        if (program->regions[i].owner)
            loaded->buffers[i] = buffer_hold(program->regions[i].owner);
    return true;
}

static bool measure_temporaries(struct loaded_program *loaded, struct error *error) {
    uint64_t *offsets = malloc((loaded->program.region_count + 1) * sizeof *offsets);
    if (!offsets)
        return no_memory(error);
    loaded->temporary_size = program_lay_out(&loaded->program, loaded->program.max_rows, offsets);
    free(offsets);
    return true;
}

static void destroy(struct loaded_program *loaded) {
    candidate_destroy(loaded->candidate);
    for (size_t i = 0; loaded->buffers && i < loaded->program.region_count; i++)
        buffer_drop(loaded->buffers[i]);
    free(loaded->buffers);
    program_clear(&loaded->program);
    free(loaded);
}

bool loaded_create(const struct recording *recording, struct buffer_table *buffers,
                   struct loaded_program **loaded, struct error *error) {
    struct loaded_program *created = calloc(1, sizeof *created);
    if (!created)
        return no_memory(error);
    created->references = 1;
    created->recorded_ops = recording->op_count;
    struct loader loader = {.recording = recording, .table = buffers, .program = &created->program};
    bool succeeded =
        load(&loader, error) && hold_buffers(created, error) && measure_temporaries(created, error);
    for (size_t i = 0; i < loader.held_count; i++)
        buffer_drop(loader.held[i]);
    free(loader.held);
    free(loader.slots);
    if (succeeded)
        *loaded = created;
    else
        destroy(created);
    return succeeded;
}

struct loaded_program *loaded_hold(struct loaded_program *loaded) {
    loaded->references++;
    return loaded;
}

void loaded_drop(struct loaded_program *loaded) {
    if (loaded && --loaded->references == 0)
        destroy(loaded);
}
