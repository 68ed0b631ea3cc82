/* msgpack-c allocates whatever a container's header claims, so every claim is tested here first. */
#include <inttypes.h>
#include <string.h>

#include "protocol/message.h"

enum kind {
    REFUSED,
    SCALAR,
    TEXT,
    BYTES,
    ARRAY,
    MAP
};

/* A value's length, in bytes or in items, is `length` or the big-endian number in the next `width` bytes. */
struct format {
    enum kind kind;
    unsigned width;
    uint64_t length;
};

static struct format format_of(unsigned tag) {
    if (tag <= 0x7f || tag >= 0xe0 || tag == 0xc0 || tag == 0xc2 || tag == 0xc3)
        return (struct format){SCALAR, 0, 0};
    if (tag <= 0x9f)
        return (struct format){tag <= 0x8f ? MAP : ARRAY, 0, tag & 0x0f};
    if (tag <= 0xbf)
        return (struct format){TEXT, 0, tag & 0x1f};
    if (tag >= 0xc4 && tag <= 0xc6)
        return (struct format){BYTES, 1U << (tag - 0xc4), 0};
    if (tag >= 0xca && tag <= 0xd3) /* floats and integers: the low bits give the size */
        return (struct format){SCALAR, 0, 1U << (tag & 3)};
    if (tag >= 0xd9 && tag <= 0xdb)
        return (struct format){TEXT, 1U << (tag - 0xd9), 0};
    if (tag >= 0xdc)
        return (struct format){tag <= 0xdd ? ARRAY : MAP, 2U << (tag & 1), 0};
    return (struct format){REFUSED, 0, 0};
}

struct walk {
    const unsigned char *data;
    size_t size, at;
    uint64_t values; /* seen or promised */
    int depth;
    struct level {
        uint64_t owed;
        bool is_map;
    } levels[LIMIT_DEPTH];
};

static bool need(const struct walk *walk, uint64_t count, struct error *error) {
    if (count > walk->size - walk->at)
        return fail(error, KILN_BAD_MESSAGE,
                    "the message ends after %zu bytes, but needs %" PRIu64 " more at byte %zu", walk->size,
                    count, walk->at);
    return true;
}

static bool read_format(struct walk *walk, struct format *format, struct error *error) {
    if (!need(walk, 1, error))
        return false;
    unsigned tag = walk->data[walk->at++];
    *format = format_of(tag);
    if (format->kind == REFUSED)
        return fail(error, KILN_BAD_MESSAGE,
                    "byte %zu of the message is 0x%02x, a type that kiln does not use", walk->at - 1, tag);
    if (!need(walk, format->width, error))
        return false;
    for (unsigned i = 0; i < format->width; i++)
        format->length = format->length << 8 | walk->data[walk->at++];
    return true;
}

static bool enter(struct walk *walk, struct format format, struct error *error) {
    uint64_t owed = format.kind == MAP ? 2 * format.length : format.length;
    if (!need(walk, owed, error))
        return false;
    walk->values += owed;
    if (walk->values > LIMIT_VALUES)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "the message holds %" PRIu64 " values or more; the limit is %d", walk->values,
                    LIMIT_VALUES);
    if (walk->depth == LIMIT_DEPTH)
        return fail(error, KILN_LIMIT_EXCEEDED, "the message nests more than %d deep", LIMIT_DEPTH);
    walk->levels[walk->depth++] = (struct level){owed, format.kind == MAP};
    return true;
}

static bool skip(struct walk *walk, struct format format, struct error *error) {
    if (!need(walk, format.length, error))
        return false;
    if (format.kind == TEXT && memchr(walk->data + walk->at, '\0', format.length))
        return fail(error, KILN_BAD_MESSAGE, "the text at byte %zu of the message holds a NUL", walk->at);
    walk->at += format.length;
    return true;
}

bool message_check(const void *data, size_t size, struct error *error) {
    struct walk walk = {.data = data, .size = size, .values = 1};
    struct format format;
    if (!read_format(&walk, &format, error))
        return false;
    if (format.kind != MAP)
        return fail(error, KILN_BAD_MESSAGE, "the message begins with 0x%02x, not with a msgpack map",
                    walk.data[0]);
    if (!enter(&walk, format, error))
        return false;
    while (walk.depth > 0) {
        struct level *level = &walk.levels[walk.depth - 1];
        if (level->owed == 0) {
            walk.depth--;
            continue;
        }
        bool is_key = level->is_map && level->owed % 2 == 0;
        size_t start = walk.at;
        level->owed--;
        if (!read_format(&walk, &format, error))
            return false;
        if (is_key && format.kind != TEXT)
            return fail(error, KILN_BAD_MESSAGE, "the key at byte %zu of the message is not text", start);
        if (!(format.kind >= ARRAY ? enter : skip)(&walk, format, error))
            return false;
    }
    if (walk.at != size)
        return fail(error, KILN_BAD_MESSAGE, "%zu stray bytes follow the message's %zu", size - walk.at,
                    walk.at);
    return true;
}
