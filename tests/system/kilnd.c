#include "tests/system/kilnd.h"

#include <check.h>
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kiln.h"

struct path {
    char text[PATH_MAX + 64];
};

static struct path join(const char *dir, const char *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", dir, name);
    return path;
}

const char *test_device(void) {
    const char *device = getenv("KILN_TEST_DEVICE");
    return device && *device ? device : "cpu";
}

bool testing_cpu(void) {
    return strcmp(test_device(), "cpu") == 0;
}

bool kilnd_prepare(struct kilnd *daemon, const char *config) {
    *daemon = (struct kilnd){.root = "/tmp/kiln-test-XXXXXX", .program = "../../server/kilnd"};
    if (!mkdtemp(daemon->root))
        return false;
    snprintf(daemon->dir, sizeof daemon->dir, "%s/run/kiln", daemon->root);
    FILE *file = fopen(join(daemon->root, "kilnd.conf").text, "w");
    if (file)
        fputs(config, file);
    return file && fclose(file) == 0;
}

void kilnd_spawn(struct kilnd *daemon, const char *device) {
    daemon->pid = fork();
    if (daemon->pid != 0)
        return;
    char self[PATH_MAX] = "";
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open(join(daemon->root, "log").text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
         STDERR_FILENO);
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0)
        execl(join(dirname(self), daemon->program).text, "kilnd", "--socket", daemon->dir, "--device", device,
              "--config", join(daemon->root, "kilnd.conf").text, (char *)NULL);
    perror(daemon->program);
    _exit(127);
}

bool kilnd_start(struct kilnd *daemon, const char *device) {
    kilnd_spawn(daemon, device);
    while (waitpid(daemon->pid, NULL, WNOHANG) == 0) {
        kiln_client *client;
        if (kiln_connect(&(kiln_connect_options){sizeof(kiln_connect_options), 0, .socket_dir = daemon->dir},
                         &client) == KILN_OK) {
            kiln_disconnect(client);
            return true;
        }
        usleep(5000);
    }
    daemon->pid = 0;
    fprintf(stderr, "kilnd did not start:\n%s", kilnd_log(daemon));
    return false;
}

int wait_for_exit(pid_t pid) {
    int status;
    if (waitpid(pid, &status, 0) != pid)
        return -1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void kilnd_pause(const struct kilnd *daemon) {
    kill(daemon->pid, SIGSTOP);
    waitpid(daemon->pid, NULL, WUNTRACED);
}

int kilnd_end(struct kilnd *daemon, int signal) {
    pid_t pid = daemon->pid;
    daemon->pid = 0;
    return pid > 0 && kill(pid, signal) == 0 ? wait_for_exit(pid) : -1;
}

const char *kilnd_log(const struct kilnd *daemon) {
    static char text[1 << 16];
    FILE *file = fopen(join(daemon->root, "log").text, "r");
    if (file)
        fseek(file, 1 - (long)sizeof text, SEEK_END); /* this fails for a shorter log, which is read whole */
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    return text;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place) {
    (void)file;
    (void)type;
    (void)place;
    return remove(path);
}

bool kilnd_finish(struct kilnd *daemon) {
    int status = daemon->pid ? kilnd_end(daemon, SIGTERM) : 0;
    bool clean = status == 0 && (daemon->may_restart || !strstr(kilnd_log(daemon), "kilnd: restarting"));
    if (!clean)
        fprintf(stderr, "kilnd exited with %d:\n%s", status, kilnd_log(daemon));
    if (*daemon->root)
        nftw(daemon->root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return clean;
}

int count_files(const char *dir) {
    DIR *listing = opendir(dir);
    int count = -2;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}

static struct path proc_path(const struct kilnd *daemon, const char *name) {
    char dir[32];
    snprintf(dir, sizeof dir, "/proc/%d", daemon->pid);
    return join(dir, name);
}

int64_t kilnd_status(const struct kilnd *daemon, const char *key) {
    struct path path = proc_path(daemon, "status");
    char line[256];
    int64_t number = -1;
    FILE *file = fopen(path.text, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoll(line + strlen(key), NULL, 10);
    if (file)
        fclose(file);
    ck_assert_msg(number >= 0, "%s has no %s", path.text, key);
    return number;
}

int kilnd_descriptors(const struct kilnd *daemon) {
    return count_files(proc_path(daemon, "fd").text);
}

int kilnd_memfd_mappings(const struct kilnd *daemon) {
    char line[PATH_MAX];
    int count = 0;
    FILE *maps = fopen(proc_path(daemon, "maps").text, "r");
    if (!maps)
        return -1;
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:kiln-") != NULL;
    fclose(maps);
    return count;
}
