#include "server/mailbox.h"

#include <sys/eventfd.h>

#include "protocol/transport.h"

bool mailbox_open(struct mailbox *mailbox, struct error *error) {
    *mailbox = (struct mailbox){.lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&mailbox->letters);
    mailbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return mailbox->fd >= 0 || fail_errno(error, "cannot create an eventfd");
}

void mailbox_close(struct mailbox *mailbox) {
    close_fd(&mailbox->fd);
}

void mailbox_post(struct mailbox *mailbox, struct letter *letter) {
    pthread_mutex_lock(&mailbox->lock);
    if (!letter->posted) {
        letter->posted = true;
        STAILQ_INSERT_TAIL(&mailbox->letters, letter, link);
        mailbox->count++;
    }
    pthread_mutex_unlock(&mailbox->lock);
    eventfd_write(mailbox->fd, 1);
}

void mailbox_deliver(struct mailbox *mailbox) {
    eventfd_t posts;
    eventfd_read(mailbox->fd, &posts);
    for (size_t left = mailbox->count; left > 0; left--) {
        pthread_mutex_lock(&mailbox->lock);
        struct letter *letter = STAILQ_FIRST(&mailbox->letters);
        STAILQ_REMOVE_HEAD(&mailbox->letters, link);
        letter->posted = false;
        mailbox->count--;
        pthread_mutex_unlock(&mailbox->lock);
        letter->deliver(letter->context);
    }
}
