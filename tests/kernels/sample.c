#include "tests/kernels/sample.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "protocol/narrow.h"

void must(bool ok, const struct error *error) {
    if (ok)
        return;
    printf("the harness cannot go on: %s\n", error->message);
    exit(EXIT_FAILURE);
}

void *must_allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    must(memory != NULL, &(struct error){KILN_OUT_OF_MEMORY, "no host memory"});
    return memory;
}

struct sample *sample_create(const char *title, uint64_t seed) {
    struct sample *sample = must_allocate(sizeof *sample);
    static uint64_t last_id;
    sample->id = ++last_id;
    sample->title = title;
    sample->seed = seed;
    return sample;
}

void sample_destroy(struct sample *sample) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        expected_free(&sample->expected[i]);
    free(sample->image);
    free(sample);
}

struct tensor sample_place(struct sample *sample, struct tensor view, enum role role, int shift) {
    struct extent extent;
    must(tensor_extent(&view, &extent) && sample->region_count < SAMPLE_MAX_REGIONS,
         &(struct error){KILN_LIMIT_EXCEEDED, "a tensor does not fit its sample"});
    int64_t lead = dtype_in(view.dtype, DTYPES_BLOCKED) ? shift * dtype_alignment(view.dtype)
                                                        : shift * dtype_bits(view.dtype) / 8;
    size_t start = sample->size, origin = start + GUARD_SIZE + (size_t)(lead - extent.low);
    sample->size = (origin + (size_t)extent.high) / GUARD_SIZE * GUARD_SIZE + 2 * (size_t)GUARD_SIZE;
    view.address = IN_IMAGE + origin;
    sample->regions[sample->region_count++] = (struct region){view, role, start, sample->size};
    return view;
}

struct call *sample_add_call(struct sample *sample, const char *op) {
    struct error error = {KILN_LIMIT_EXCEEDED, "too many calls in a sample"};
    must(sample->call_count < SAMPLE_MAX_CALLS && call_init(&sample->calls[sample->call_count], op, &error),
         &error);
    return &sample->calls[sample->call_count++];
}

void set_operand(struct call *call, const char *name, struct tensor tensor) {
    struct error error;
    must(call_set_operand(call, name, &tensor, &error), &error);
}

void set_param(struct call *call, const char *name, const char *text) {
    struct error error;
    must(!text || call_set_text(call, name, text, &error), &error);
}

static struct tensor moved(struct tensor tensor, uint64_t base) {
    if (tensor.address & IN_IMAGE)
        tensor.address += base - IN_IMAGE;
    return tensor;
}

struct call sample_call_at(const struct sample *sample, int index, uint64_t base) {
    struct call call = sample->calls[index];
    for (int i = 0; i < call.op->operand_count; i++)
        call.operands[i] = moved(call.operands[i], base);
    return call;
}

struct tensor sample_operand(const struct sample *sample, const char *name, const char *image) {
    const struct call *call = &sample->calls[0];
    return moved(call->operands[op_operand_index(call->op, name)], (uintptr_t)image);
}

static void paint_nibbles(const struct tensor *tensor, int byte) {
    for (int64_t i = 0, count = tensor_elements(tensor); i < count; i++) {
        int64_t offset = element_offset(tensor, i);
        packed_set(host_element(tensor, 0), offset, packed_get(&(uint8_t){(uint8_t)byte}, offset & 1));
    }
}

/* Sets every byte of a region's elements, in a copy of the image. */
static void paint_elements(const struct region *region, char *image, int byte) {
    struct tensor tensor = moved(region->tensor, (uintptr_t)image);
    if (dtype_size(tensor.dtype) == 0) {
        paint_nibbles(&tensor, byte);
        return;
    }
    int last = tensor.rank - 1;
    int64_t run = last >= 0 && tensor.strides[last] == 1 ? tensor.shape[last] : 1;
    for (int64_t i = 0, count = tensor_elements(&tensor); i < count; i += run)
        memset(host_element(&tensor, element_offset(&tensor, i)), byte,
               (size_t)(run * dtype_size(tensor.dtype)));
}

void sample_fill(struct sample *sample) {
    struct error error;
    for (int i = 0; i < sample->call_count; i++)
        must(call_check(&sample->calls[i], &error), &error);
    sample->image = must_allocate(sample->size);
    for (int i = 0; i < sample->region_count; i++) {
        const struct region *region = &sample->regions[i];
        struct tensor tensor = moved(region->tensor, (uintptr_t)sample->image);
        uint64_t random_state = sample->seed * SAMPLE_MAX_REGIONS + (uint64_t)i;
        memset(sample->image + region->start, region->role == ROLE_INPUT ? NAN_BYTE : GUARD_BYTE,
               region->end - region->start);
        if (region->role == ROLE_OUTPUT)
            paint_elements(region, sample->image, NAN_BYTE);
        else
            host_fill_random(&tensor, &random_state);
    }
    if (sample->edit)
        sample->edit(sample);
}

void sample_reference(struct sample *sample) {
    if (*sample->bad_index)
        return;
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    struct error error;
    must(call.op->reference(&call, sample->expected, &error), &error);
}

static bool check_input(const struct sample *sample, const struct region *region, const char *result,
                        struct error *error) {
    if (region_is_bulky(region) ||
        memcmp(result + region->start, sample->image + region->start, region->end - region->start) == 0)
        return true;
    return fail(error, KILN_DEVICE_ERROR, "the input %s, or the memory round it, was written",
                shape_text(&region->tensor).text);
}

static bool check_surroundings(const struct region *region, const char *result, struct error *error) {
    size_t size = region->end - region->start, first = 0;
    unsigned char *copy = must_allocate(size);
    memcpy(copy, result + region->start, size);
    struct region alone = *region;
    alone.tensor.address -= region->start;
    paint_elements(&alone, (char *)copy, GUARD_BYTE);
    bool intact = copy[0] == GUARD_BYTE && memcmp(copy, copy + 1, size - 1) == 0;
    while (!intact && copy[first] == GUARD_BYTE)
        first++;
    free(copy);
    return intact ||
           fail(error, KILN_DEVICE_ERROR, "a guard byte was written, %+" PRId64 " bytes from the output %s",
                (int64_t)(first - (alone.tensor.address - IN_IMAGE)), shape_text(&region->tensor).text);
}

bool sample_check_guards(const struct sample *sample, const char *result, struct error *error) {
    for (const struct region *region = sample->regions; region < sample->regions + sample->region_count;
         region++)
        if (region->role == ROLE_INPUT ? !check_input(sample, region, result, error)
                                       : !check_surroundings(region, result, error))
            return false;
    return true;
}

bool sample_check_values(const struct sample *sample, const char *result, struct error *error) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)result);
    for (int i = 0; i < call.op->operand_count; i++)
        if (call.op->operands[i].is_output && tensor_present(&call.operands[i]) &&
            !expected_compare(&sample->expected[i], &call.operands[i], error))
            return false;
    return true;
}

bool sample_check_written(const struct sample *sample, const char *result, struct error *error) {
    for (const struct region *region = sample->regions; region < sample->regions + sample->region_count;
         region++) {
        if (region->role == ROLE_INPUT)
            continue;
        struct tensor tensor = moved(region->tensor, (uintptr_t)result);
        int last = tensor.rank - 1;
        double total = 0;
        for (int64_t i = 0, count = tensor_elements(&tensor); i < count; i += tensor.shape[last])
            for (int64_t j = 0, start = element_offset(&tensor, i); j < tensor.shape[last]; j++)
                total += fabs(host_part(&tensor, start + j * tensor.strides[last], 0));
        if (!isfinite(total) || total == 0)
            return fail(error, KILN_DEVICE_ERROR, "the sizes in the output %s sum to %g",
                        shape_text(&tensor).text, total);
    }
    return true;
}

const struct region *sample_first_difference(const struct sample *sample, const char *result,
                                             const char *earlier) {
    for (const struct region *region = sample->regions; region < sample->regions + sample->region_count;
         region++)
        if (!region_is_bulky(region) &&
            memcmp(result + region->start, earlier + region->start, region->end - region->start) != 0)
            return region;
    return NULL;
}

bool sample_check_same(const struct sample *sample, const char *result, const char *earlier,
                       struct error *error) {
    const struct region *region = sample_first_difference(sample, result, earlier);
    if (!region)
        return true;
    size_t first = 0, count = 0;
    for (size_t i = region->end; i-- > region->start;) {
        first = result[i] != earlier[i] ? i : first;
        count += result[i] != earlier[i];
    }
    return fail(error, KILN_DEVICE_ERROR, "%zu bytes differ in tensor %d, %s, from element offset %" PRId64,
                count, (int)(region - sample->regions), shape_text(&region->tensor).text,
                (int64_t)(first - (region->tensor.address - IN_IMAGE)) *
                    dtype_block_elements(region->tensor.dtype) / dtype_block_bytes(region->tensor.dtype));
}

static void print_param(const struct param_spec *spec, const struct param_value *value) {
    if (spec->type == PARAM_CHOICE)
        printf(" %s=%s", spec->name, spec->choices[value->integer]);
    else if (spec->type == PARAM_TEXT)
        printf(" %s=%s", spec->name, value->text);
    else if (spec->type == PARAM_PAIR)
        printf(" %s=%" PRId64 ",%" PRId64, spec->name, value->pair[0], value->pair[1]);
    else if (spec->type == PARAM_COMPLEX && value->imaginary != 0)
        printf(" %s=%g%+gj", spec->name, value->real, value->imaginary);
    else if (spec->type == PARAM_REAL || spec->type == PARAM_COMPLEX)
        printf(" %s=%g", spec->name, value->real);
    else
        printf(" %s=%" PRId64, spec->name, value->integer);
}

void sample_print(const struct sample *sample) {
    const struct call *call = &sample->calls[0];
    printf("    %s", call->op->name);
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct tensor *tensor = &call->operands[i];
        if (tensor_present(tensor))
            printf(" %s=%s%s/%s+%d%s", call->op->operands[i].name, dtype_name(tensor->dtype),
                   shape_text(tensor).text, strides_text(tensor).text,
                   (int)(tensor->address % DEVICE_ALIGNMENT), tensor->is_weights ? "(weights)" : "");
    }
    for (int i = 0; i < call->op->param_count; i++)
        if (call->params[i].given)
            print_param(&call->op->params[i], &call->params[i]);
    printf("\n");
}
