/* The books: what the dispatcher's work adds to the counters, the ledgers and a trace. None of it reads a
 * clock. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_BOOKS_H
#define KILN_SERVER_DISPATCH_BOOKS_H

#include "server/dispatch/flight.h"

/* The job has completed, and still has its recipe; or its connection has left before that. */
void books_enter_job(struct lane *lane, const struct job *job);
void books_abandon_job(struct lane *lane, const struct job *job);

/* The answer of the pass that was last begun. */
void books_enter_admission(struct lane *lane, struct job *job, enum admission admission);

/* The flight had the device for that time; and so had the turn that ended or stopped with it. */
void books_enter_flight(const struct flight *flight, int64_t began, int64_t ended);
void books_enter_turn(const struct flight *last, int64_t began, int64_t ended, bool yielded);

#endif
