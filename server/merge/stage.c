/* A stage's memory. */
#include "server/merge/stage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "protocol/clock.h"
#include "server/dispatch/workspace.h"
#include "server/merge/pool.h"

#define LARGEST_STAGE (UINT64_C(128) << 20) /* its ports and temporaries */

enum {
    KEY_GROWTH = 4
};

static uint64_t claim(uint64_t *end, uint64_t size) {
    uint64_t offset = *end;
    *end = (uint64_t)round_up((int64_t)(offset + size), DEVICE_ALIGNMENT);
    return offset;
}

static uint32_t pieces_in(uint64_t size) {
    return (uint32_t)divide_up((int64_t)size, SHUTTLE_PIECE_BYTES);
}

static uint64_t list_size(uint32_t pieces) {
    return sizeof(struct shuttle_list) + pieces * sizeof(struct shuttle_piece);
}

/* Sets offsets[i] for each port's region. */
static struct stage_layout lay_out_image(const struct merger *merger, const struct form *form,
                                         struct stage_size size, uint64_t *offsets) {
    struct stage_layout layout = {0};
    uint64_t rows = (uint64_t)size.rows, end = 0, pages = 0;
    for (size_t i = 0; i < form->port_count; i++) {
        const struct port *port = &form->ports[i];
        uint32_t pieces = (uint32_t)rows * pieces_in(port->pitch);
        offsets[FORM_FIRST_PORT_REGION + i] = claim(&end, rows * port->pitch);
        layout.most_gathered += port->is_input ? pieces : 0;
        layout.most_scattered += port->is_output ? pieces : 0;
    }
    uint32_t with_luggage = form->member_op_count && merger->resources->stages ? (uint32_t)rows : 0;
    layout.luggage = claim(&end, (uint64_t)with_luggage * FORM_LUGGAGE_BYTES);
    for (size_t i = 0; i < form->table_count; i++)
        pages += rows * (uint64_t)divide_up(size.keys, form->page_sizes[i]);
    layout.sequences = claim(&end, form->table_count * rows * sizeof(struct decode_sequence));
    layout.origins = claim(&end, form->layer_count * rows * sizeof(struct decode_origin));
    layout.pages = claim(&end, pages * sizeof(int32_t));
    layout.image_size = end;
    layout.most_gathered += with_luggage + pieces_in(end - layout.sequences) + 1;
    layout.most_scattered += with_luggage + 1;
    layout.gather_list = claim(&end, list_size(layout.most_gathered));
    layout.scatter_list = claim(&end, list_size(layout.most_scattered));
    layout.pinned_size = end;
    return layout;
}

bool stage_most_rows(const struct merger *merger, const struct form *form, int *rows, struct error *error) {
    uint64_t *offsets = calloc(form->program.region_count, sizeof *offsets), size = 0;
    if (!offsets)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a blueprint");
    for (*rows = FORM_MAX_ROWS; *rows > 0; *rows /= 2) {
        size = lay_out_image(merger, form, (struct stage_size){*rows, 0}, offsets).image_size +
               program_lay_out(&form->program, *rows, offsets);
        if (size <= LARGEST_STAGE)
            break;
    }
    free(offsets);
    return *rows > 0 ||
           fail(error, KILN_LIMIT_EXCEEDED,
                "one row takes %" PRIu64 " bytes, and a pass has room for %" PRIu64, size, LARGEST_STAGE);
}

/* A GPU computes padding rows for nothing, and has a graph to make for each stage. The CPU pays for each row.
 */
struct stage_size stage_size_for(const struct merger *merger, struct stage_size needed) {
    bool exact = merger->resources->store.device->info.poll_does_work;
    struct stage_size size = {exact ? needed.rows : 1, needed.keys ? DECODE_SHORT_KEYS : 0};
    while (size.rows < needed.rows)
        size.rows *= 2;
    while (size.keys < needed.keys)
        size.keys = (int)smaller((int64_t)size.keys * KEY_GROWTH, DECODE_MAX_KEYS);
    return size;
}

static bool furnish(struct stage *stage, struct error *error) {
    const struct form *form = &stage->blueprint->form;
    stage->addresses = calloc(form->program.region_count, sizeof *stage->addresses);
    stage->op_ends = calloc(form->program.op_count, sizeof *stage->op_ends);
    if (!stage->addresses || !stage->op_ends)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a stage");
    uint64_t end = DEVICE_CURSORS_SIZE,
             temporary_size = program_lay_out(&form->program, stage->size.rows, stage->addresses);
    stage->layout = lay_out_image(stage->merger, form, stage->size, stage->addresses);
    uint64_t image = claim(&end, stage->layout.image_size);
    claim(&end, form->layer_count * STAGE_FREQUENCY_BYTES);
    uint64_t temporaries = claim(&end, temporary_size);
    if (!buffer_allocate(&stage->merger->resources->store, BUFFER_SCRATCH, end, &stage->arena, error) ||
        !pool_take_pinned(stage->merger, stage->layout.pinned_size, &stage->pinned, error))
        return false;
    stage->image = stage->arena->address + image;
    stage->bytes = end + stage->layout.pinned_size;
    for (size_t i = FORM_FIRST_PORT_REGION; i < form->program.region_count; i++)
        stage->addresses[i] +=
            stage->arena->address + (form->program.regions[i].kind == REGION_TEMPORARY ? temporaries : image);
    return true;
}

struct stage *stage_create(struct blueprint *blueprint, struct stage_size size, struct error *error) {
    struct stage *stage = calloc(1, sizeof *stage);
    if (!stage) {
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory for a stage");
        return NULL;
    }
    stage->merger = blueprint->merger;
    stage->blueprint = blueprint;
    stage->size = size;
    stage->born = clock_ns();
    stage->reloads = stage->merger->resources->reloads;
    stage->serial = ++blueprint->merger->last_serial;
    if (furnish(stage, error))
        return stage;
    stage_destroy(stage);
    return NULL;
}

void stage_destroy(struct stage *stage) {
    plan_clear(&stage->plan);
    tally_clear(&stage->tally);
    buffer_drop(stage->arena);
    for (int i = 0; i < stage->scratch_count; i++)
        buffer_drop(stage->scratches[i]);
    pool_return_pinned(stage->merger, stage->pinned, stage->layout.pinned_size);
    free(stage->addresses);
    free(stage->op_ends);
    free(stage->pass);
    free(stage);
}
