#include "server/recovery/crash.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "server/log.h"
#include "server/recovery/restart.h"
#include "server/recovery/roster.h"

enum {
    HANDLER_STACK_BYTES = 128 << 10
};

static struct fatal_signal {
    int number;
    const char *name;
    struct sigaction before;
} fatal[] = {{SIGSEGV, .name = "SIGSEGV"}, {SIGBUS, .name = "SIGBUS"},   {SIGILL, .name = "SIGILL"},
             {SIGFPE, .name = "SIGFPE"},   {SIGABRT, .name = "SIGABRT"}, {SIGTRAP, .name = "SIGTRAP"}};

/* SIGABRT from outside asks for a core dump: that is how systemd's watchdog ends a service. */
static bool is_told_to_die(const siginfo_t *info) {
    return info->si_signo == SIGABRT && info->si_code == SI_USER && info->si_pid != getpid();
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    const struct fatal_signal *each = fatal;
    char thread[16] = "";
    struct error reason;
    while (each->number != number)
        each++;
    prctl(PR_GET_NAME, thread);
    error_set(&reason, KILN_DEVICE_ERROR, "the daemon crashed: %s in thread %s", each->name, thread);
    if (restart_is_wanted() && !is_told_to_die(info))
        restart_or_exit(&reason);
    sigaction(number, &each->before, NULL);
    roster_dismiss(&reason);
    log_line("%s", reason.message);
    if (info->si_code <= 0 || number == SIGTRAP) /* any other happens again, where a debugger wants it */
        raise(number);
}

static void on_exit_call(void) {
    if (restart_is_wanted())
        restart_or_exit(&(struct error){KILN_DEVICE_ERROR, "the daemon crashed: a library called exit"});
}

void crashes_catch(void) {
    static char stack[HANDLER_STACK_BYTES];
    const struct sigaction action = {.sa_sigaction = on_fatal_signal,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        sigaction(fatal[i].number, &action, &fatal[i].before);
    atexit(on_exit_call);
}
