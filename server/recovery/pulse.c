#include "server/recovery/pulse.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "protocol/clock.h"

static void beat(void *context) {
    struct pulse *pulse = context;
    clockid_t clock;
    if (!pulse->thread && pthread_getcpuclockid(pthread_self(), &clock) == 0) {
        pulse->clock = clock;
        pulse->thread = gettid();
    }
    pulse->answered = true;
}

void pulse_init(struct pulse *pulse, struct mailbox *mailbox) {
    *pulse = (struct pulse){.mailbox = mailbox, .letter = {.deliver = beat, .context = pulse}};
    mailbox_post(mailbox, &pulse->letter);
}

static bool is_runnable(int thread) {
    char text[64];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && strncmp(name_end, ") R", 3) == 0;
}

int64_t pulse_usable_ns(const struct pulse *pulse) {
    return pulse->ran_ns < pulse->period_ns && is_runnable(pulse->thread) ? pulse->ran_ns : pulse->period_ns;
}

bool pulse_take(struct pulse *pulse, int64_t period_ns) {
    struct timespec used;
    pulse->period_ns = pulse->ran_ns = period_ns;
    if (pulse->thread && clock_gettime(pulse->clock, &used) == 0) {
        int64_t cpu_ns = used.tv_sec * NS_PER_S + used.tv_nsec;
        pulse->ran_ns = cpu_ns - pulse->cpu_ns;
        pulse->cpu_ns = cpu_ns;
    }
    bool answered = atomic_exchange(&pulse->answered, false);
    pulse->silent_ns = answered ? 0 : pulse->silent_ns + pulse_usable_ns(pulse);
    return answered;
}

void pulse_ask(struct pulse *pulse) {
    mailbox_post(pulse->mailbox, &pulse->letter);
}
