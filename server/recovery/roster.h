/* The lanes, kept so that any thread can bid them all farewell whatever state the others are in. */
#ifndef KILN_SERVER_RECOVERY_ROSTER_H
#define KILN_SERVER_RECOVERY_ROSTER_H

#include "server/dispatch/lane.h"

/* The control thread's. Once roster_dismiss has begun, these three never return. */
void roster_add(struct lane *lane);
void roster_remove(const struct lane *lane);
void roster_halt_if_dismissed(void);

/* Gives every client the reason and hangs up. Takes no lock, so a signal's handler may call it. */
void roster_dismiss(const struct error *reason);

#endif
