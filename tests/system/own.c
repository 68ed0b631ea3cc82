#include "tests/system/own.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "protocol/transport.h"

struct kilnd own;

static void tear_down(void) {
    ck_assert(kilnd_finish(&own));
}

TCase *own_tests(const char *name) {
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, NULL, tear_down);
    return tests;
}

kiln_client *own_start(const char *config) {
    ck_assert(kilnd_prepare(&own, config) && kilnd_start(&own, "cpu"));
    return connect_to(&own);
}

void kilnd_write(const struct kilnd *daemon, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", daemon->root, name);
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

int manager_open(const struct kilnd *daemon) {
    struct sockaddr_un address;
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ck_assert(socket_address(daemon->root, "notify", &address, &(struct error){0}));
    ck_assert_int_eq(bind(manager, (struct sockaddr *)&address, sizeof address), 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    return manager;
}

const char *manager_hear(int manager) {
    static char message[1024];
    ssize_t size = recv(manager, message, sizeof message - 1, 0);
    ck_assert_int_gt(size, 0);
    message[size] = '\0';
    return message;
}

void await_message(int manager, const char *wanted) {
    while (strcmp(manager_hear(manager), wanted) != 0)
        continue;
}
