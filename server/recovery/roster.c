#include "server/recovery/roster.h"

#include <sys/socket.h>
#include <unistd.h>

/* The control thread changes a place and then reads `dismissed`, and roster_dismiss does the reverse. So a
 * lane that it finds is never freed under it, and one that it misses is never welcomed. */
static struct lane *_Atomic places[CONFIG_MOST_CONNECTIONS];
static atomic_bool dismissed;

void roster_halt_if_dismissed(void) {
    while (dismissed)
        pause();
}

static void replace(const struct lane *old, struct lane *new) {
    size_t i = 0;
    while (i < CONFIG_MOST_CONNECTIONS && places[i] != old)
        i++;
    if (i < CONFIG_MOST_CONNECTIONS)
        places[i] = new;
    roster_halt_if_dismissed();
}

void roster_add(struct lane *lane) {
    replace(NULL, lane);
}

void roster_remove(const struct lane *lane) {
    replace(lane, NULL);
}

void roster_dismiss(const struct error *reason) {
    dismissed = true;
    for (size_t i = 0; i < CONFIG_MOST_CONNECTIONS; i++) {
        struct lane *lane = places[i];
        if (!lane)
            continue;
        lane_say_farewell(lane, reason);
        shutdown(lane->bell_fd, SHUT_RDWR);
        shutdown(lane->tenant_fd, SHUT_RDWR);
    }
}
