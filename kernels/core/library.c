#include "kernels/core/library.h"

#include <signal.h>

static void *load(void *erased) {
    struct library *library = erased;
    library->state = library->load(library, &library->account);
    return NULL;
}

enum library_state library_start(struct library *library) {
    if (library->state != LIBRARY_UNTRIED)
        return library->state;
    library->state = LIBRARY_LOADING;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    library->has_thread = pthread_create(&library->thread, NULL, load, library) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!library->has_thread)
        load(library);
    return library->state;
}

bool library_wait(struct library *library, struct error *why) {
    library_start(library);
    library_end(library);
    return library->state == LIBRARY_READY || fail(why, KILN_BAD_VARIANT, "%s", library->account.message);
}

void library_end(struct library *library) {
    if (library->has_thread)
        pthread_join(library->thread, NULL);
    library->has_thread = false;
}
