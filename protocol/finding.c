#include "protocol/finding.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool finding_report(const char *verdict, const char *check, const char *advice, const char *format, ...) {
    char raw[2 * ERROR_MESSAGE_SIZE], detail[sizeof raw], safe_advice[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(detail, sizeof detail, raw);
    text_escape(safe_advice, sizeof safe_advice, advice);
    printf("%s\t%s\t%s\t%s\n", verdict, check, detail, safe_advice);
    fflush(stdout);
    return strcmp(verdict, FINDING_FAILED) != 0;
}

struct label {
    char text[LOGIN_NAME_MAX];
};

static struct label label_of(const char *name, unsigned number) {
    struct label label;
    name ? snprintf(label.text, sizeof label.text, "%s", name)
         : snprintf(label.text, sizeof label.text, "%u", number);
    return label;
}

static struct label user_label(uid_t uid) {
    const struct passwd *user = getpwuid(uid);
    return label_of(user ? user->pw_name : NULL, uid);
}

static struct label group_label(gid_t gid) {
    const struct group *group = getgrgid(gid);
    return label_of(group ? group->gr_name : NULL, gid);
}

static bool is_listed_in(gid_t gid, const char *user) {
    const struct group *group = getgrgid(gid);
    for (char *const *member = group ? group->gr_mem : NULL; member && *member; member++)
        if (strcmp(*member, user) == 0)
            return true;
    return false;
}

static void advise(const struct stat *file, int mode, const char *user, struct error *advice) {
    struct label group = group_label(file->st_gid);
    bool group_may = ((int)(file->st_mode >> 3) & mode) == mode;
    if (!group_may || file->st_gid == 0)
        error_set(advice, KILN_OK,
                  "It is open to no group of users: have its owner give it one, or run as %s.",
                  user_label(file->st_uid).text);
    else if (file->st_gid == getegid() || group_member(file->st_gid))
        error_set(advice, KILN_OK, "Its mode allows it, so look at the container, the unit or an ACL.");
    else if (is_listed_in(file->st_gid, user))
        error_set(advice, KILN_OK, "This login is older than the membership of group %s: log in again.",
                  group.text);
    else
        error_set(advice, KILN_OK, "Run `sudo usermod -aG %s %s`, and log in again.", group.text, user);
}

bool finding_report_denial(const char *check, const char *path, int mode) {
    char place[PATH_MAX];
    struct stat file;
    snprintf(place, sizeof place, "%s", path);
    for (; stat(place, &file) != 0; mode = X_OK) {
        char *slash = strrchr(place, '/');
        if (errno != EACCES || !slash || slash == place)
            return finding_report(FINDING_FAILED, check, "", "%s: %s", path, strerror(errno));
        *slash = '\0';
    }
    struct label user = user_label(geteuid());
    struct error advice;
    advise(&file, mode, user.text, &advice);
    return finding_report(FINDING_FAILED, check, advice.message,
                          "user %s may not use %s, which belongs to %s:%s with mode %04o", user.text, place,
                          user_label(file.st_uid).text, group_label(file.st_gid).text, file.st_mode & 07777);
}
