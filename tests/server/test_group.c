/* The group that may connect when the configuration names none. */
#include <grp.h>
#include <unistd.h>

#include "server/config.h"
#include "server/socket_dir.h"
#include "tests/server/cases.h"

enum {
    FOREIGN = 61234,
    USER = 61235
};

static struct group kiln_group = {.gr_gid = NO_GROUP};

/* The linker's --wrap sends the daemon's calls here, so that a test decides whether the machine has a kiln.
 */
struct group *__real_getgrnam(const char *name);
struct group *__wrap_getgrnam(const char *name);

struct group *__wrap_getgrnam(const char *name) {
    if (strcmp(name, "kiln") != 0)
        return __real_getgrnam(name);
    return kiln_group.gr_gid == NO_GROUP ? NULL : &kiln_group;
}

static gid_t group_for(const char *setting) {
    struct error error;
    gid_t group = 0;
    assert_passes(find_group(setting, &group, &error));
    return group;
}

START_TEST(the_default_is_kiln_if_there_is_one) {
    struct config config;
    struct error error;
    config_init(&config);
    ck_assert_uint_eq(group_for(config.group), NO_GROUP);
    assert_fails(find_group("kiln", &(gid_t){0}, &error), KILN_INVALID_ARGUMENT, "no group 'kiln'");
    kiln_group.gr_gid = getegid();
    ck_assert_uint_eq(group_for(config.group), getegid());
    ck_assert_uint_eq(group_for("None"), NO_GROUP);
    ck_assert_uint_eq(group_for(""), NO_GROUP);
    ck_assert_uint_eq(group_for("61234"), FOREIGN);
}
END_TEST

START_TEST(a_user_outside_kiln_keeps_the_daemon_private) {
    const uid_t self = geteuid();
    kiln_group.gr_gid = FOREIGN;
    if (self == 0) {
        ck_assert_uint_eq(group_for("auto"), FOREIGN);
        ck_assert(setgroups(1, &kiln_group.gr_gid) == 0 && seteuid(USER) == 0);
        ck_assert_uint_eq(group_for("auto"), FOREIGN);
        ck_assert(seteuid(0) == 0 && setgroups(0, NULL) == 0 && seteuid(USER) == 0);
    }
    ck_assert_uint_eq(group_for("auto"), NO_GROUP);
    ck_assert_int_eq(seteuid(self), 0);
}
END_TEST

TCase *group_tests(void) {
    TCase *tests = tcase_create("group");
    tcase_add_test(tests, the_default_is_kiln_if_there_is_one);
    tcase_add_test(tests, a_user_outside_kiln_keeps_the_daemon_private);
    return tests;
}
