/* Starting afresh after a fault, a hang or a crash, none of which a process can undo. The daemon executes
 * itself again: that ends every thread and frees the device without any clean-up that could hang, and keeps
 * the pid, the folder's lock and the listening socket. */
#ifndef KILN_SERVER_RECOVERY_RESTART_H
#define KILN_SERVER_RECOVERY_RESTART_H

#include "server/recovery/legacy.h"

enum {
    EXIT_GAVE_UP = 3
};

/* First of all. If this image is a restart, it gives the settings that were in force and returns true. */
bool restart_init(char **words, struct config *config);

/* What this image inherited. A first one has no restarts and no descriptors. */
const struct legacy *restart_legacy(void);

/* The control thread's, in the order of the daemon's life: it holds the lock, or has new settings; it is
 * ready; it was told to stop. */
bool restart_prepare(const struct config *config, int lock_fd, struct error *error);
void restart_note_ready(int listener_fd);
void restart_forbid(void);

/* The rest is for any thread, and for a signal's handler. */
bool restart_is_wanted(void);

/* Gives the clients the reason, then restarts. Exits if that is not wanted, or past restart_limit. */
_Noreturn void restart_or_exit(const struct error *reason);

#endif
