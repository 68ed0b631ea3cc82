/* What a daemon that restarts hands to its next image: a memfd with a record, and the settings in force. The
 * file may have been spoilt since they were read. Both images are the same executable. */
#ifndef KILN_SERVER_RECOVERY_LEGACY_H
#define KILN_SERVER_RECOVERY_LEGACY_H

#include "server/config.h"

#define LEGACY_VARIABLE "KILND_LEGACY_FD"

struct legacy {
    uint64_t restarts, streak; /* in all, and in a row */
    struct error cause;        /* of the last */
    int64_t left_ns;
    int lock_fd, listener_fd; /* which stay open, or -1 */
    char name[16];            /* of the process */
};

/* False unless this image is a restart. Closes every other descriptor above 2, since a driver's would keep
 * the faulted context alive. */
bool legacy_inherit(struct legacy *legacy, struct config *config);

/* Makes the memfd, or replaces the one in *fd at a stroke. */
bool legacy_keep_config(const struct config *config, int *fd, struct error *error);

/* Adds the record, and lets its descriptors survive an exec. For a signal's handler too. */
bool legacy_seal(const struct legacy *legacy, int fd);

#endif
