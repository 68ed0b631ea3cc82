/* Whether a thread still takes its letters, as another thread sees it. */
#ifndef KILN_SERVER_RECOVERY_PULSE_H
#define KILN_SERVER_RECOVERY_PULSE_H

#include <stdint.h>
#include <time.h>

#include "server/mailbox.h"

struct pulse {
    struct mailbox *mailbox;
    struct letter letter;
    atomic_bool answered;
    atomic_int thread; /* its id, once it has answered */
    _Atomic clockid_t clock;
    int64_t cpu_ns, period_ns, ran_ns;
    int64_t silent_ns; /* the usable time since it last answered */
};

void pulse_init(struct pulse *pulse, struct mailbox *mailbox);

/* Asks for an answer; and, a period later, says whether it came. */
void pulse_ask(struct pulse *pulse);
bool pulse_take(struct pulse *pulse, int64_t period_ns);

/* How much of the last period the thread had to work with. One that is ready to run counts only the time for
 * which it had a core, so that a loaded machine makes nothing look stuck. */
int64_t pulse_usable_ns(const struct pulse *pulse);

#endif
