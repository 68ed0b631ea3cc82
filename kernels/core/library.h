/* Someone else's library, which is loaded on a thread of its own when it is first wanted. */
#ifndef KILN_KERNELS_LIBRARY_H
#define KILN_KERNELS_LIBRARY_H

#include <pthread.h>

#include "protocol/error.h"

enum library_state {
    LIBRARY_UNTRIED,
    LIBRARY_LOADING,
    /* These last. */
    LIBRARY_READY,
    LIBRARY_ABSENT,
    LIBRARY_BROKEN
};

static inline const char *library_state_name(enum library_state state) {
    static const char *const NAMES[] = {"untried", "loading", "ready", "absent", "broken"};
    return NAMES[state];
}

/* Zero it and set `load`. Any thread may read the state, and once that lasts, the account. */
struct library {
    /* Gives a lasting state, and as the account's message the library's name or else why it cannot serve. */
    enum library_state (*load)(struct library *library, struct error *account);
    _Atomic enum library_state state;
    struct error account;
    pthread_t thread;
    bool has_thread;
};

/* These three belong to the thread that plans. */

/* Starts to load it, unless that has been done, and gives the state. */
enum library_state library_start(struct library *library);

/* The same, and waits for a lasting state. Unless it is ready, fails with KILN_BAD_VARIANT and the account.
 */
bool library_wait(struct library *library, struct error *why);

/* Waits for a load that has begun. It comes before the library's memory is freed. */
void library_end(struct library *library);

#endif
