#include "tests/chaos/actor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocol/half.h"

enum {
    MARK = 0x71497100, /* its last byte is the owner */
    OWNER_MASK = 0xff
};

struct board *board;
static char own_name[64] = "the test";

/* The linker's --wrap sends Check's assertions here, so that the system tests' pieces work without its
 * runner, which would log each assertion that holds. */
void __wrap__mark_point(const char *file, int line);
__attribute__((format(printf, 4, 5))) _Noreturn void
__wrap__ck_assert_failed(const char *file, int line, const char *expression, const char *format, ...);

void __wrap__mark_point(const char *file, int line) {
    (void)file;
    (void)line;
}

void __wrap__ck_assert_failed(const char *file, int line, const char *expression, const char *format, ...) {
    char cause[1024] = "";
    va_list arguments;
    va_start(arguments, format);
    if (format)
        vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (!atomic_exchange(&board->failed, true))
        fprintf(stderr, "FAILED in %s, at %s:%d: %s\n", own_name, file, line, format ? cause : expression);
    _exit(1);
}

void actor_become(const struct actor *actor) {
    static const char *const CLASSES[] = {"normal", "batch", "normal", "interactive", "normal"};
    char numbered[16];
    snprintf(numbered, sizeof numbered, "t%d", actor->index % NUMBERED_TENANTS);
    const char *tenant = actor->role->tenant ? actor->role->tenant : numbered,
               *service_class = CLASSES[actor->index % COUNT(CLASSES)];
    setenv("KILN_TENANT", tenant, true);
    setenv("KILN_CLASS", service_class, true);
    snprintf(own_name, sizeof own_name, "actor %d (%s, %s, %s)", actor->index, actor->role->name, tenant,
             service_class);
}

float mark_of(const struct actor *actor) {
    return actor->role->is_honest ? f32_from_bits(MARK | (uint32_t)actor->index) : 0;
}

void fill_with_marks(const struct actor *actor, void *data, size_t size) {
    float mark = mark_of(actor);
    for (size_t at = 0; at + sizeof mark <= size; at += sizeof mark)
        memcpy((char *)data + at, &mark, sizeof mark);
}

void assert_no_foreign_mark(const struct actor *actor, const void *data, size_t size, const char *place) {
    const uint32_t own = f32_to_bits(mark_of(actor));
    uint32_t word;
    for (size_t at = 0; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)data + at, sizeof word);
        if ((word & ~(uint32_t)OWNER_MASK) == MARK && word != own)
            ck_abort_msg("a leak: byte %zu of %s holds another's mark, 0x%x", at, place, word);
    }
}

void assert_zeros(const struct actor *actor, const void *data, size_t size, const char *place) {
    const char *bytes = data;
    if (size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0))
        return;
    assert_no_foreign_mark(actor, data, size, place);
    ck_abort_msg("a leak: %s holds old bytes", place);
}

void *read_whole(kiln_buffer *buffer) {
    void *copy = malloc(kiln_buffer_size(buffer));
    assert_ok(kiln_buffer_read(buffer, 0, copy, kiln_buffer_size(buffer)));
    return copy;
}

void administer_with(kiln_client *client, const char *request, const char *field, int64_t value) {
    assert_ok(kiln_administer(client, request, &(kiln_param){field, KILN_VALUE_INT, 0, {.integer = value}}, 1,
                              NULL));
}
