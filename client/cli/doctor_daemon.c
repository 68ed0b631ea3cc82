/* The checks of `kiln doctor` on the daemon. They use tenant.sock alone, as any client does, and never take
 * the folder's lock, which would turn a starting daemon away. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/checkup.h"
#include "protocol/clock.h"
#include "protocol/transport.h"

#define START_ADVICE "Start kilnd, as with `systemctl start kilnd`, or name its folder with --socket."

enum {
    ANSWER_MS = 5000,
    FOLDER_SIZE = 512, /* more than a socket's address holds */
    SIDE = 48          /* of the matrices that it multiplies */
};

/* It must be over before the examination's own limit. */
static uint32_t patience_ms(const struct arguments *arguments) {
    return arguments->seconds > 0 ? (uint32_t)(arguments->seconds * 1000 / 2) + 1 : ANSWER_MS;
}

/* Whether something listens, or would but for a full backlog. *pid is 0 if that is unknown. */
static kiln_status knock(const char *dir, pid_t *pid) {
    struct error error;
    struct ucred peer = {0};
    int fd = -1;
    bool reached = socket_connect(dir, TENANT_SOCKET, SOCK_SEQPACKET, clock_ns(), &fd, &error);
    if (reached)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    close_fd(&fd);
    *pid = peer.pid;
    return reached ? KILN_OK : error.status;
}

/* As kiln_connect does. `made` is storage for the answer. */
static const char *choose_folder(const char *given, char made[FOLDER_SIZE], const char **why) {
    const char *named = secure_getenv("KILN_SOCKET"), *runtime = secure_getenv("XDG_RUNTIME_DIR");
    const char *root = secure_getenv("KILN_SYSROOT");
    *why = given ? "named by --socket" : "named by $KILN_SOCKET";
    if (given || (named && *named))
        return given ? given : named;
    if (runtime && *runtime) {
        *why = "the user's own, since $KILN_SOCKET is not set";
        snprintf(made, FOLDER_SIZE, "%s/kiln", runtime);
        if (knock(made, &(pid_t){0}) == KILN_OK)
            return made;
    }
    *why = "the system's, since $KILN_SOCKET is not set and no daemon is in $XDG_RUNTIME_DIR/kiln";
    snprintf(made, FOLDER_SIZE, "%s" SYSTEM_SOCKET_DIR, root ? root : "");
    return made;
}

static bool examine_folder(const char *dir, const char *why) {
    struct stat folder;
    struct error error;
    if (!socket_address(dir, CONTROL_SOCKET, &(struct sockaddr_un){0}, &error))
        return finding_report(FINDING_FAILED, "folder", "Use a shorter one.", "%s", error.message);
    if (stat(dir, &folder) != 0 && errno != EACCES)
        return finding_report(FINDING_FAILED, "folder", START_ADVICE, "%s, %s: %s", dir, why,
                              strerror(errno));
    if (stat(dir, &folder) == 0 && !S_ISDIR(folder.st_mode))
        return finding_report(FINDING_FAILED, "folder", "Name the folder that holds the sockets.",
                              "%s, %s, is no folder", dir, why);
    return finding_report(FINDING_OK, "folder", "", "%s, %s", dir, why);
}

static void read_line(const char *path, char *line, int size) {
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, size, file))
        *line = '\0';
    if (file)
        fclose(file);
}

/* Its state's letter in /proc, or 0 unless it is a living kilnd. */
static int daemon_state(pid_t pid) {
    char path[32], line[128];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    read_line(path, line, sizeof line);
    const char *end = strrchr(line, ')');
    return strstr(line, "(kilnd") && end && end[1] && end[2] != 'Z' ? end[2] : 0;
}

static bool report_no_listener(const char *dir, const char *socket_path) {
    char path[PATH_MAX], line[32];
    snprintf(path, sizeof path, "%s/kilnd.lock", dir);
    read_line(path, line, sizeof line);
    pid_t pid = (pid_t)strtol(line, NULL, 10);
    if (daemon_state(pid))
        return finding_report(FINDING_FAILED, "socket", "Wait for it, and read its log.",
                              "kilnd, pid %d, is starting or stopping, and does not listen", pid);
    if (access(socket_path, F_OK) != 0)
        return finding_report(FINDING_FAILED, "socket", START_ADVICE, "there is no %s, so no daemon runs",
                              socket_path);
    return finding_report(FINDING_FAILED, "socket",
                          "Its log may say why it died. Start kilnd again, which replaces the socket.",
                          "%s is stale: nothing listens on it", socket_path);
}

static bool examine_socket(const char *dir, pid_t *pid) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" TENANT_SOCKET, dir);
    kiln_status status = knock(dir, pid);
    if (status == KILN_PERMISSION_DENIED)
        return finding_report_denial("socket", path, R_OK | W_OK);
    if (status == KILN_NO_DAEMON)
        return report_no_listener(dir, path);
    return status != KILN_OK || finding_report(FINDING_OK, "socket", "", "a process listens on %s", path);
}

static const char *advice_for(kiln_status status) {
    switch (status) {
    case KILN_TIMEOUT:
        return "It may be hung: read its log, and restart it.";
    case KILN_VERSION_MISMATCH:
        return "Install one release of kiln for both, and restart kilnd.";
    case KILN_PERMISSION_DENIED:
        return "Check `group` and the tenants in its configuration, and $KILN_TENANT.";
    case KILN_SHUTTING_DOWN:
        return "Wait until it has gone, and start it again.";
    case KILN_LIMIT_EXCEEDED:
    case KILN_QUOTA_EXCEEDED:
    case KILN_OUT_OF_MEMORY:
        return "Raise that limit in its configuration, or end some of its clients.";
    default:
        return "Read the daemon's log.";
    }
}

static bool report_failure(const char *check, const struct error *error, pid_t pid) {
    int state = daemon_state(pid);
    if (error->status == KILN_TIMEOUT && (state == 'T' || state == 't'))
        return finding_report(FINDING_FAILED, check, "Let it go on with `kill -CONT`, or leave the debugger.",
                              "kilnd, pid %d, is stopped", pid);
    return finding_report(FINDING_FAILED, check, advice_for(error->status), "%s: %s",
                          status_name(error->status), error->message);
}

static void report_health(const json_t *health) {
    const char *status = member_text(health, "status"), *version = member_text(health, "version");
    bool ready = strcmp(status, "ready") == 0, serves = ready || strcmp(status, "degraded") == 0;
    const char *verdict = ready ? FINDING_OK : serves ? FINDING_WARNING : FINDING_FAILED;
    if (strcmp(version, KILN_VERSION) == 0)
        finding_report(FINDING_OK, "version", "", "kiln and kilnd are both %s", version);
    else
        finding_report(FINDING_WARNING, "version", "After an upgrade, restart kilnd.",
                       "kiln is " KILN_VERSION ", but kilnd is %s", version);
    finding_report(verdict, "health", "", "kilnd, pid %.0f, is %s", member_number(health, "pid"), status);
    size_t index;
    const json_t *reason;
    json_array_foreach(json_object_get(health, "reasons"), index, reason) {
        if (json_is_string(reason))
            finding_report(verdict, "health", "Read the daemon's log.", "%s", json_string_value(reason));
    }
    const json_t *blas = json_object_get(health, "blas");
    if (strcmp(member_text(blas, "state"), "broken") == 0)
        finding_report(FINDING_WARNING, "health", "kiln's own, slower kernels serve in its place.",
                       "its BLAS is broken: %s", member_text(blas, "detail"));
}

static bool ask(kiln_client *client, struct error *error) {
    json_t *health = NULL, *device = NULL;
    bool answered =
        daemon_query(client, "health", &health, error) && daemon_query(client, "device", &device, error);
    if (answered) {
        report_health(health);
        finding_report(FINDING_OK, "device", "", "it serves on %s: %s, %s", member_text(device, "spec"),
                       member_text(device, "name"), member_text(device, "arch"));
        finding_report(FINDING_FACT, "device", "", "%s", member_text(device, "spec"));
    }
    json_decref(health);
    json_decref(device);
    return answered;
}

static bool visit(const struct arguments *arguments, const char *dir,
                  bool (*work)(kiln_client *client, struct error *error), struct error *error) {
    kiln_connect_options options = {
        .struct_size = sizeof options, .timeout_ms = patience_ms(arguments), .socket_dir = dir};
    kiln_client *client;
    bool done = succeeded(kiln_connect(&options, &client), error) && work(client, error);
    kiln_disconnect(client);
    return done;
}

void examine_daemon(const struct checkup *checkup, const void *unused) {
    (void)unused;
    char made[FOLDER_SIZE];
    const char *why, *dir = choose_folder(checkup->arguments->socket_dir, made, &why);
    pid_t pid;
    struct error error;
    if (examine_folder(dir, why) && examine_socket(dir, &pid) && !visit(checkup->arguments, dir, ask, &error))
        report_failure("connection", &error, pid);
}

/* Small integers make every sum exact. A shared buffer leaves nothing in the cache of weights. */
static bool multiply(kiln_client *client, struct error *error) {
    kiln_buffer *buffer;
    if (!succeeded(kiln_shared_create(client, sizeof(float[3][SIDE][SIDE]), &buffer), error))
        return false;
    float(*data)[SIDE][SIDE] = kiln_buffer_data(buffer);
    unsigned short seed[3] = {1, 2, 3};
    kiln_tensor views[3];
    for (size_t matrix = 0; matrix < 3; matrix++) {
        views[matrix] = kiln_matrix(buffer, matrix * sizeof *data, KILN_F32, SIDE, SIDE);
        for (int i = 0; i < SIDE * SIDE; i++)
            data[matrix][i / SIDE][i % SIDE] = (float)(1 + nrand48(seed) % 9);
    }
    if (!succeeded(kiln_gemm(client, &views[0], &views[1], &views[2], NULL, NULL), error))
        return false;
    for (int i = 0; i < SIDE * SIDE; i++) {
        float sum = 0, result = data[2][i / SIDE][i % SIDE];
        for (int k = 0; k < SIDE; k++)
            sum += data[0][i / SIDE][k] * data[1][k][i % SIDE];
        if (result != sum)
            return fail(error, KILN_DEVICE_ERROR, "element %d of a product is %g, not %g", i, result, sum);
    }
    return true;
}

void examine_computation(const struct checkup *checkup, const void *unused) {
    (void)unused;
    char made[FOLDER_SIZE];
    const char *why, *dir = choose_folder(checkup->arguments->socket_dir, made, &why);
    struct error error;
    if (visit(checkup->arguments, dir, multiply, &error))
        finding_report(FINDING_OK, "computation", "", "the daemon multiplied two %d x %d matrices exactly",
                       SIDE, SIDE);
    else
        report_failure("computation", &error, 0);
}
