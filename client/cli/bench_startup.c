/* `kiln bench startup`: what a new client costs, and what an idle daemon does. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/bench.h"
#include "client/cli/timing.h"

#define PEAK_RESIDENT_KEY "VmHWM:"

enum {
    CLIENTS = 21
};

/* What the new process writes to its standard output. */
struct first_result {
    double finished_at;
    double peak_mebibytes;
};

/* getrusage would count the parent's pages from before the exec. */
static bool read_peak_memory(double *mebibytes, struct error *error) {
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return fail(error, KILN_SYSTEM_ERROR, "cannot open /proc/self/status: %s", strerror(errno));
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, status))
        found = strncmp(line, PEAK_RESIDENT_KEY, strlen(PEAK_RESIDENT_KEY)) == 0;
    fclose(status);
    if (found)
        *mebibytes = strtod(line + strlen(PEAK_RESIDENT_KEY), NULL) / 1024;
    return found || fail(error, KILN_SYSTEM_ERROR, "/proc/self/status lacks " PEAK_RESIDENT_KEY);
}

bool bench_first_result(kiln_client *client, const struct arguments *arguments, struct error *error) {
    (void)arguments;
    static const float FACTORS[] = {1, 2, 3, 4, 5, 6, 7, 8}, EXPECTED[] = {19, 22, 43, 50};
    kiln_buffer *buffer;
    if (!succeeded(kiln_shared_create(client, sizeof FACTORS + sizeof EXPECTED, &buffer), error))
        return false;
    float *data = memcpy(kiln_buffer_data(buffer), FACTORS, sizeof FACTORS);
    kiln_tensor a = kiln_matrix(buffer, 0, KILN_F32, 2, 2);
    kiln_tensor b = kiln_matrix(buffer, sizeof FACTORS / 2, KILN_F32, 2, 2);
    kiln_tensor out = kiln_matrix(buffer, sizeof FACTORS, KILN_F32, 2, 2);
    if (!succeeded(kiln_gemm(client, &a, &b, &out, NULL, NULL), error))
        return false;
    const float *product = data + sizeof FACTORS / sizeof *FACTORS;
    for (size_t i = 0; i < sizeof EXPECTED / sizeof *EXPECTED; i++)
        if (product[i] != EXPECTED[i])
            return fail(error, KILN_DEVICE_ERROR, "wrong result: %g, not %g", product[i], EXPECTED[i]);
    struct first_result result = {.finished_at = seconds_now()};
    if (!read_peak_memory(&result.peak_mebibytes, error))
        return false;
    fwrite(&result, sizeof result, 1, stdout);
    return true;
}

static bool spawn_client(const char *socket_dir, int output, pid_t *child, struct error *error) {
    char *argv[] = {"kiln", "bench", BENCH_FIRST_RESULT, socket_dir ? "--socket" : NULL, (char *)socket_dir,
                    NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    int cause = posix_spawn(child, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause == 0 || fail(error, KILN_SYSTEM_ERROR, "cannot start a client: %s", strerror(cause));
}

static bool time_client(const char *socket_dir, double *milliseconds, double *mebibytes,
                        struct error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot make a pipe: %s", strerror(errno));
    pid_t child;
    struct first_result result = {0};
    double start = seconds_now();
    bool ok = spawn_client(socket_dir, ends[1], &child, error);
    close(ends[1]);
    if (ok) {
        waitpid(child, NULL, 0);
        ok = read(ends[0], &result, sizeof result) == sizeof result ||
             fail(error, KILN_SYSTEM_ERROR, "the new client gave no result");
    }
    close(ends[0]);
    *milliseconds = (result.finished_at - start) * 1e3;
    *mebibytes = result.peak_mebibytes;
    return ok;
}

static bool report_clients(const char *socket_dir, struct error *error) {
    double times[CLIENTS], sizes[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        if (!time_client(socket_dir, &times[i], &sizes[i], error))
            return false;
    printf("Client, exec to first checked result: p50 %.2f ms, max %.2f ms (%d processes)\n",
           percentile(times, CLIENTS, 50), percentile(times, CLIENTS, 100), CLIENTS);
    printf("Client, peak resident memory: %.2f MiB\n", percentile(sizes, CLIENTS, 100));
    return true;
}

static bool report_idle_daemon(kiln_client *client, double seconds, struct error *error) {
    json_t *health;
    if (!daemon_query(client, "health", &health, error))
        return false;
    pid_t pid = (pid_t)member_number(health, "pid");
    json_decref(health);
    clockid_t clock;
    int cause = pid > 0 ? clock_getcpuclockid(pid, &clock) : ESRCH;
    if (cause != 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot read the CPU time of the daemon, pid %d: %s", pid,
                    strerror(cause));
    sleep_seconds(0.1); /* its threads spin briefly before they sleep */
    double start = seconds_now(), used_before = seconds_on(clock);
    sleep_seconds(seconds);
    double used = seconds_on(clock) - used_before, elapsed = seconds_now() - start;
    printf("Daemon, CPU use when idle: %.3f%% of a core (%.2f ms in %.1f s)\n", 100 * used / elapsed,
           used * 1e3, elapsed);
    return true;
}

bool bench_startup(kiln_client *client, const struct arguments *arguments, struct error *error) {
    return report_clients(arguments->socket_dir, error) &&
           report_idle_daemon(client, arguments->seconds, error);
}
