/* Calls across threads: any thread posts a letter, and the mailbox's owner runs them in order. */
#ifndef KILN_SERVER_MAILBOX_H
#define KILN_SERVER_MAILBOX_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "protocol/error.h"

/* Its sender keeps it alive until `deliver` is called, which may free it or post it again. */
struct letter {
    void (*deliver)(void *context);
    void *context;
    STAILQ_ENTRY(letter) link;
    bool posted;
};

struct mailbox {
    int fd; /* readable after a post */
    atomic_size_t count;
    pthread_mutex_t lock;
    STAILQ_HEAD(, letter) letters;
};

bool mailbox_open(struct mailbox *mailbox, struct error *error);
void mailbox_close(struct mailbox *mailbox);

/* Does nothing if the letter is already waiting. */
void mailbox_post(struct mailbox *mailbox, struct letter *letter);

/* Runs the letters that are waiting now. */
void mailbox_deliver(struct mailbox *mailbox);

static inline bool mailbox_has_letters(struct mailbox *mailbox) {
    return atomic_load_explicit(&mailbox->count, memory_order_relaxed) > 0;
}

#endif
