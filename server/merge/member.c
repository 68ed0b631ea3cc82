#include "server/merge/member.h"

#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"
#include "server/merge/sequence.h"

enum {
    MOST_LISTED_KEYS = 4 * DECODE_MAX_KEYS, /* over all tables: it bounds the pages that the host copies */
    LONGEST_CLEARED_ROW = 64                /* options, whose stale values could make a padding row slow */
};

/* Each of these is an offset in the image. */

static uint64_t row_of(const struct stage *stage, size_t port, int row) {
    return stage->addresses[FORM_FIRST_PORT_REGION + port] - stage->image +
           (uint64_t)row * stage->blueprint->form.ports[port].pitch;
}

static uint64_t luggage_of(const struct stage *stage, const struct member *member) {
    return stage->layout.luggage + (uint64_t)member->first_row * FORM_LUGGAGE_BYTES;
}

static struct decode_sequence *sequence_of(const struct stage *stage, size_t table, int row) {
    return (struct decode_sequence *)(stage->pinned + stage->layout.sequences) +
           table * (size_t)stage->size.rows + row;
}

static char *host_row(const struct transfer *transfer, int row) {
    return (char *)(uintptr_t)transfer->host + row * transfer->row_stride;
}

static bool host_gathers(const struct port *port, const struct transfer *transfer) {
    return port->is_input && (port->holds_indices || !transfer->device);
}

int member_keys(const struct role *role) {
    int64_t most = 0;
    size_t count = role->blueprint->form.table_count;
    for (size_t i = 0; i < count; i++) {
        const struct page_table *table = &role->binding.tables[i];
        int64_t keys = sequence_keys(table);
        if (keys < 1 || keys > DECODE_MAX_KEYS || keys > table->width * table->page_size ||
            keys * (int64_t)count > MOST_LISTED_KEYS)
            return -1;
        most = larger(most, keys);
    }
    return (int)most;
}

static bool indices_hold(const struct port *port, const char *row) {
    int64_t size = dtype_size(port->dtype);
    const struct index_list list = {(uintptr_t)row, size, size};
    for (int64_t i = 0; i < (int64_t)port->row_bytes / size; i++) {
        int64_t value = index_at(&list, i);
        if (value < port->least || value > port->most)
            return false;
    }
    return true;
}

static bool pack_ports(struct stage *stage, const struct member *member) {
    const struct form *form = &stage->blueprint->form;
    for (size_t i = 0; i < form->port_count; i++) {
        const struct port *port = &form->ports[i];
        const struct transfer *transfer = &member->role->binding.ports[i];
        for (int row = 0; host_gathers(port, transfer) && row < member->rows; row++) {
            char *copy = stage->pinned + row_of(stage, i, member->first_row + row);
            memcpy(copy, host_row(transfer, row), port->row_bytes);
            if (port->holds_indices && !indices_hold(port, copy))
                return false;
        }
    }
    return true;
}

static bool pack_sequences(struct stage *stage, const struct member *member, size_t *pages) {
    const struct form *form = &stage->blueprint->form;
    const struct binding *binding = &member->role->binding;
    int32_t *list = (int32_t *)(stage->pinned + stage->layout.pages);
    struct decode_origin *origins = (struct decode_origin *)(stage->pinned + stage->layout.origins);
    size_t listed = *pages;
    for (size_t i = 0; i < form->table_count; i++)
        if (!sequence_read(&binding->tables[i], stage->size.keys, sequence_of(stage, i, member->first_row),
                           list, &listed))
            return false;
    for (size_t i = 0; i < form->layer_count; i++)
        origins[i * (size_t)stage->size.rows + (size_t)member->first_row] = binding->origins[i];
    *pages = listed;
    return true;
}

bool member_pack(struct stage *stage, const struct member *member, size_t *pages) {
    const struct binding *binding = &member->role->binding;
    for (size_t i = 0; i < binding->parcel_count; i++) {
        const struct transfer *parcel = &binding->parcels[i];
        if (parcel->is_input)
            memcpy(stage->pinned + luggage_of(stage, member) + parcel->place, host_row(parcel, 0),
                   parcel->size);
    }
    return pack_ports(stage, member) && pack_sequences(stage, member, pages);
}

static struct shuttle_list *start_list(struct stage *stage, uint64_t offset) {
    struct shuttle_list *list = (struct shuttle_list *)(stage->pinned + offset);
    list->count = 0;
    return list;
}

/* A short copy that continues the last piece is joined to it. */
static void add_copy(struct shuttle_list *list, uint64_t from, uint64_t to, uint64_t size) {
    struct shuttle_piece *pieces = (struct shuttle_piece *)(list + 1);
    struct shuttle_piece *last = list->count ? &pieces[list->count - 1] : NULL;
    if (last && last->from + last->size == from && last->to + last->size == to &&
        last->size + size <= SHUTTLE_PIECE_BYTES) {
        last->size += size;
        return;
    }
    for (uint64_t done = 0; done < size; done += SHUTTLE_PIECE_BYTES)
        pieces[list->count++] =
            (struct shuttle_piece){.from = from + done,
                                   .to = to + done,
                                   .size = (uint64_t)smaller((int64_t)(size - done), SHUTTLE_PIECE_BYTES)};
}

static void add_upload(struct shuttle_list *list, const struct stage *stage, uint64_t offset, uint64_t size) {
    add_copy(list, (uintptr_t)stage->pinned + offset, stage->image + offset, size);
}

static void add_download(struct shuttle_list *list, const struct stage *stage, uint64_t offset,
                         uint64_t size) {
    add_copy(list, stage->image + offset, (uintptr_t)stage->pinned + offset, size);
}

static uint64_t device_row(const struct transfer *transfer, int row) {
    return transfer->device + (uint64_t)(row * transfer->row_stride);
}

static void gather_rows(struct shuttle_list *list, const struct stage *stage, size_t index,
                        const struct member *member) {
    const struct port *port = &stage->blueprint->form.ports[index];
    const struct transfer *transfer = &member->role->binding.ports[index];
    if (host_gathers(port, transfer)) {
        add_upload(list, stage, row_of(stage, index, member->first_row),
                   (uint64_t)member->rows * port->pitch);
        return;
    }
    for (int row = 0; row < member->rows; row++)
        add_copy(list, device_row(transfer, row),
                 stage->image + row_of(stage, index, member->first_row + row), port->row_bytes);
}

static void pad_rows(struct shuttle_list *list, struct stage *stage, size_t index, int first_row) {
    const struct port *port = &stage->blueprint->form.ports[index];
    uint64_t offset = row_of(stage, index, first_row), size = row_of(stage, index, stage->size.rows) - offset;
    int64_t value = port->holds_indices ? clamp(0, port->least, port->most) : 0;
    if (!port->holds_indices && port->pitch > LONGEST_CLEARED_ROW)
        return;
    memset(stage->pinned + offset, 0, size);
    size_t element = (size_t)dtype_size(port->dtype);
    for (uint64_t at = 0; value && at < size; at += element)
        memcpy(stage->pinned + offset + at,
               element == sizeof value ? (void *)&value : &(int32_t){(int32_t)value}, element);
    add_upload(list, stage, offset, size);
}

void members_list_gather(struct stage *stage, const struct member *members, int count, size_t pages) {
    const struct form *form = &stage->blueprint->form;
    const struct stage_layout *layout = &stage->layout;
    struct shuttle_list *list = start_list(stage, layout->gather_list);
    int rows = members[count - 1].first_row + members[count - 1].rows;
    for (size_t port = 0; port < form->port_count; port++) {
        if (!form->ports[port].is_input)
            continue;
        for (int i = 0; i < count; i++)
            gather_rows(list, stage, port, &members[i]);
        pad_rows(list, stage, port, rows);
    }
    for (int i = 0; i < count; i++)
        add_upload(list, stage, luggage_of(stage, &members[i]), members[i].role->binding.luggage_size);
    for (size_t table = 0; table < form->table_count; table++)
        memset(sequence_of(stage, table, rows), 0,
               (size_t)(stage->size.rows - rows) * sizeof(struct decode_sequence));
    add_upload(list, stage, layout->sequences, layout->pages + pages * sizeof(int32_t) - layout->sequences);
}

static void scatter_rows(struct shuttle_list *list, const struct stage *stage, size_t index,
                         const struct member *member) {
    const struct port *port = &stage->blueprint->form.ports[index];
    const struct transfer *transfer = &member->role->binding.ports[index];
    if (!transfer->device) {
        add_download(list, stage, row_of(stage, index, member->first_row),
                     (uint64_t)member->rows * port->pitch);
        return;
    }
    for (int row = 0; row < member->rows; row++)
        add_copy(list, stage->image + row_of(stage, index, member->first_row + row),
                 device_row(transfer, row), port->row_bytes);
}

void members_list_scatter(struct stage *stage, const struct member *members, int count) {
    const struct form *form = &stage->blueprint->form;
    struct shuttle_list *list = start_list(stage, stage->layout.scatter_list);
    for (size_t port = 0; port < form->port_count; port++)
        for (int i = 0; form->ports[port].is_output && i < count; i++)
            if (!members[i].faulted)
                scatter_rows(list, stage, port, &members[i]);
    for (int i = 0; i < count; i++)
        add_download(list, stage, luggage_of(stage, &members[i]), members[i].role->binding.luggage_size);
}

void member_list_withdrawal(struct stage *stage, const struct member *member) {
    const struct stage_layout *layout = &stage->layout;
    for (size_t table = 0; table < stage->blueprint->form.table_count; table++)
        sequence_of(stage, table, member->first_row)->keys = 0;
    add_upload(start_list(stage, layout->gather_list), stage, layout->sequences,
               layout->origins - layout->sequences);
}

void member_unpack(const struct stage *stage, const struct member *member) {
    const struct binding *binding = &member->role->binding;
    for (size_t i = 0; i < binding->port_count; i++) {
        const struct transfer *port = &binding->ports[i];
        for (int row = 0; port->is_output && !port->device && row < member->rows; row++)
            memcpy(host_row(port, row), stage->pinned + row_of(stage, i, member->first_row + row),
                   port->size);
    }
    for (size_t i = 0; i < binding->parcel_count; i++) {
        const struct transfer *parcel = &binding->parcels[i];
        if (parcel->is_output)
            memcpy(host_row(parcel, 0), stage->pinned + luggage_of(stage, member) + parcel->place,
                   parcel->size);
    }
}
