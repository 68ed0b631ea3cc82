#include "tests/kernels/memory.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"

enum {
    GARBAGE_SIZE = 4 << 20,
    SCRATCH_OFFSET = GUARD_SIZE + DEVICE_CURSORS_SIZE + GUARD_SIZE,
    ONE_READ_SIZE = 64 << 10, /* a work block up to this size is read whole, guards and all */
};

static void release(struct device *device, const struct block *block) {
    if (block->size)
        device->ops->release(device, block->address, block->size);
}

static bool grow(struct device *device, struct block *block, uint64_t size) {
    if (size <= block->size)
        return false;
    struct error error;
    release(device, block);
    block->size = size + size / 2;
    must(device->ops->reserve(device, block->size, &block->address, &error), &error);
    return true;
}

void memory_open(struct rig_memory *memory, struct device *device) {
    *memory = (struct rig_memory){.device = device, .garbage = must_allocate(GARBAGE_SIZE)};
    /* NaN as a float of any width, and a different large number in each counter. */
    for (uint64_t offset = 0, random_state = 1; offset < GARBAGE_SIZE; offset += sizeof(uint64_t)) {
        uint64_t word = random_bits(&random_state) | UINT64_C(0x7fc07fc07fc07fc0);
        memcpy(memory->garbage + offset, &word, sizeof word);
    }
}

void memory_close(struct rig_memory *memory) {
    release(memory->device, &memory->image);
    release(memory->device, &memory->work);
    free(memory->garbage);
    for (int i = 0; i < COPY_COUNT; i++)
        free(memory->copies[i]);
}

static uint64_t work_size(uint64_t scratch_size) {
    return SCRATCH_OFFSET + scratch_size + GUARD_SIZE;
}

bool memory_make_room(struct rig_memory *memory, const struct sample *sample, uint64_t scratch_size) {
    bool image_moved = grow(memory->device, &memory->image, sample->size);
    if (image_moved)
        memory->resident_id = 0;
    return grow(memory->device, &memory->work, work_size(scratch_size)) || image_moved;
}

uint64_t memory_cursors(const struct rig_memory *memory) {
    return memory->work.address + GUARD_SIZE;
}

uint64_t memory_scratch(const struct rig_memory *memory) {
    return memory->work.address + SCRATCH_OFFSET;
}

/* Moves each run of regions that are not bulky: into `result`, or to the device when that is NULL. */
static bool transfer(struct rig_memory *memory, const struct sample *sample, char *result,
                     struct error *error) {
    struct device *device = memory->device;
    for (int i = 0; i < sample->region_count; i++) {
        size_t start = sample->regions[i].start, end = start;
        for (; i < sample->region_count && !region_is_bulky(&sample->regions[i]); i++)
            end = sample->regions[i].end;
        uint64_t address = memory->image.address + start;
        if (end > start &&
            !(result ? device->ops->read(device, address, result + start, end - start, error)
                     : device->ops->write(device, address, sample->image + start, end - start, error)))
            return false;
    }
    return true;
}

bool memory_upload(struct rig_memory *memory, const struct sample *sample, uint64_t scratch_size,
                   struct error *error) {
    struct device *device = memory->device;
    uint64_t total = work_size(scratch_size);
    for (uint64_t done = 0; done < total; done += GARBAGE_SIZE)
        if (!device->ops->write(device, memory->work.address + done, memory->garbage,
                                total - done < GARBAGE_SIZE ? total - done : GARBAGE_SIZE, error))
            return false;
    if (memory->resident_id == sample->id)
        return transfer(memory, sample, NULL, error);
    memory->resident_id = sample->id;
    return device->ops->write(device, memory->image.address, sample->image, sample->size, error);
}

bool memory_download(struct rig_memory *memory, const struct sample *sample, char *result,
                     struct error *error) {
    return transfer(memory, sample, result, error);
}

static bool check_guard(const struct rig_memory *memory, const char *guard, uint64_t offset,
                        const char *place, struct error *error) {
    for (size_t i = 0; i < GUARD_SIZE; i++)
        if (guard[i] != memory->garbage[(offset + i) % GARBAGE_SIZE])
            return fail(error, KILN_DEVICE_ERROR, "byte %zu of the guard %s was written", i, place);
    return true;
}

bool memory_check_guards(struct rig_memory *memory, uint64_t scratch_size, struct error *error) {
    struct device *device = memory->device;
    char head[ONE_READ_SIZE], tail[GUARD_SIZE];
    uint64_t middle = SCRATCH_OFFSET - GUARD_SIZE, end = SCRATCH_OFFSET + scratch_size;
    bool whole = work_size(scratch_size) <= sizeof head;
    return device->ops->read(device, memory->work.address, head,
                             whole ? work_size(scratch_size) : SCRATCH_OFFSET, error) &&
           (whole || device->ops->read(device, memory->work.address + end, tail, sizeof tail, error)) &&
           check_guard(memory, head, 0, "before the cursors", error) &&
           check_guard(memory, head + middle, middle, "between the cursors and scratch", error) &&
           check_guard(memory, whole ? head + end : tail, end, "after scratch", error);
}

char *memory_copy(struct rig_memory *memory, enum copy which, const struct sample *sample) {
    if (sample->size > memory->copy_sizes[which]) {
        free(memory->copies[which]);
        memory->copies[which] = must_allocate(sample->size);
        memory->copy_sizes[which] = sample->size;
    }
    return memory->copies[which];
}

bool memory_judge(struct rig_memory *memory, const struct sample *sample, const char *result,
                  bool (*judge)(const struct sample *sample, const char *result, struct error *error),
                  struct error *error) {
    if (memory->accepted_id == sample->id &&
        !sample_first_difference(sample, result, memory->copies[COPY_ACCEPTED]))
        return true;
    if (!judge(sample, result, error) || !sample_check_guards(sample, result, error))
        return false;
    char *accepted = memory_copy(memory, COPY_ACCEPTED, sample);
    for (const struct region *region = sample->regions; region < sample->regions + sample->region_count;
         region++)
        if (!region_is_bulky(region))
            memcpy(accepted + region->start, result + region->start, region->end - region->start);
    memory->accepted_id = sample->id;
    return true;
}
