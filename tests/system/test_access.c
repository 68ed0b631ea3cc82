/* Who may connect, who may administer, and who sees what. Each test has a daemon of its own, run by a user
 * who is not root, and takes on other identities to ask it. */
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "tests/system/raw.h"

enum {
    ROOT = 0,
    GROUP = 61234,
    STRANGER = 61235,
    OWNER = 61236,
    MEMBER = 61237,
    NEIGHBOUR = 61238 /* another member, whose details must stay hidden */
};

#define NEIGHBOURS_TENANT "[tenant secret-tenant]\nusers = 61238\nsharing_group = secret-group\n"

static struct kilnd own;
static struct error error;
static char reply[LIMIT_REPLY_BYTES];
static size_t reply_size;

/* The saved id stays root's, as the way back. */
static void become(uid_t user) {
    ck_assert(setresuid(ROOT, ROOT, ROOT) == 0 && setgroups(user != STRANGER, (gid_t[]){GROUP}) == 0 &&
              setresgid(user, user, ROOT) == 0 && setresuid(user, user, ROOT) == 0);
}

static void start(const char *config) {
    become(OWNER);
    ck_assert(kilnd_prepare(&own, config) && chmod(own.root, 0755) == 0 && kilnd_start(&own, "cpu"));
}

static void tear_down(void) {
    become(ROOT);
    ck_assert(kilnd_finish(&own));
}

static void open_to_all(const char *name) {
    char path[PATH_MAX];
    become(ROOT);
    snprintf(path, sizeof path, "%s/%s", own.dir, name);
    ck_assert_int_eq(chmod(path, 0755 | (*name ? 0022 : 0)), 0);
}

/* On the connection, or without one on control.sock. */
static bool ask(kiln_client *client, const struct writer *request) {
    struct requester monitor = {.fd = -1};
    reply_size = 0;
    bool granted = (client || requester_open(&monitor, own.dir, CONTROL_SOCKET, NO_DEADLINE, &error)) &&
                   requester_call(client ? &client->control : &monitor, request->data, request->size, reply,
                                  &reply_size, NO_DEADLINE, &error) &&
                   raw_verdict(reply, reply_size, NULL, &error);
    close_fd(&monitor.fd);
    return granted;
}

static struct writer *about(const char *topic) {
    struct writer *writer = raw_request("query", 1);
    put_text(writer, "topic", topic);
    return writer;
}

static void assert_admitted(uid_t user) {
    become(user);
    kiln_client *client = connect_to(&own);
    assert_served(client);
    kiln_disconnect(client);
    assert_passes(ask(NULL, about("health")));
}

static void assert_shut_out(uid_t user) {
    become(user);
    assert_status(try_connect(&own, &(kiln_client *){NULL}), KILN_PERMISSION_DENIED, "Permission denied");
    assert_fails(ask(NULL, about("health")), KILN_PERMISSION_DENIED, "Permission denied");
}

START_TEST(without_a_group_only_the_owner_and_root_connect) {
    start("");
    assert_admitted(OWNER);
    assert_admitted(ROOT);
    assert_shut_out(MEMBER);
    open_to_all("");
    assert_shut_out(MEMBER);
}
END_TEST

/* The folder, the sockets' modes and the daemon itself each keep a stranger out. */
START_TEST(the_group_connects_and_nobody_else) {
    start("[daemon]\ngroup = 61234\n");
    assert_admitted(MEMBER);
    assert_shut_out(STRANGER);
    open_to_all("");
    assert_shut_out(STRANGER);
    open_to_all(TENANT_SOCKET);
    become(STRANGER);
    assert_status(try_connect(&own, &(kiln_client *){NULL}), KILN_PERMISSION_DENIED, "uid 61235 is neither");
}
END_TEST

static const struct {
    const char *request, *field, *value;
    kiln_status status; /* for an administrator */
} ADMINISTRATION[] = {
    {"reload", "unused", "", KILN_OK},
    {"query", "topic", "shapes", KILN_OK},
    {"trace", "action", "read", KILN_NOT_FOUND},
    {"evict", "tenant", "nobody", KILN_NOT_FOUND},
    {"evict_weights", "name", "nothing", KILN_NOT_FOUND},
};

static bool administer(kiln_client *client, int which) {
    struct writer *writer = raw_request(ADMINISTRATION[which].request, 1);
    put_text(writer, ADMINISTRATION[which].field, ADMINISTRATION[which].value);
    return ask(client, writer);
}

START_TEST(only_the_owner_and_root_administer) {
    static const uid_t USERS[] = {MEMBER, OWNER, ROOT};
    start("[daemon]\ngroup = 61234\n");
    for (int i = 0; i < COUNT(USERS); i++) {
        become(USERS[i]);
        kiln_client *client = connect_to(&own);
        for (int which = 0; which < COUNT(ADMINISTRATION); which++) {
            if (USERS[i] == MEMBER) {
                assert_fails(administer(client, which), KILN_PERMISSION_DENIED, "user 61236");
                assert_fails(administer(NULL, which), KILN_PERMISSION_DENIED, "");
            } else {
                ck_assert_int_eq(administer(client, which) ? KILN_OK : error.status,
                                 ADMINISTRATION[which].status);
            }
        }
        kiln_disconnect(client);
    }
}
END_TEST

/* Its tenant, group, weights and process are all called "secret", and its product has a size of its own. */
static kiln_client *leave_traces(const char *tenant) {
    static const float ROW[4093];
    kiln_connect_options options = {sizeof options, 60000, own.dir, .tenant = tenant};
    kiln_client *client = NULL;
    assert_ok(kiln_connect(&options, &client));
    kiln_buffer *weights = make_buffer(client, WEIGHTS, ROW, sizeof ROW);
    kiln_tensor row = kiln_matrix(weights, 0, KILN_F32, 1, COUNT(ROW)),
                out = kiln_matrix(make_buffer(client, DEVICE, NULL, sizeof(float)), 0, KILN_F32, 1, 1);
    assert_ok(kiln_weights_publish(weights, "secret-weights", NULL));
    assert_ok(kiln_linear(client, &row, &row, NULL, NULL, &out, NULL));
    return client;
}

static const char *const SECRETS[] = {"secret-tenant",  "secret-group", "secret-weights",
                                      "secret-process", "uid:61238",    "x4093@"};

/* A bit for each secret that any topic gives away. The daemon's refusal of an unknown one lists them all. */
static unsigned secrets_seen(kiln_client *client) {
    static const char LEAD[] = "ask for ";
    char topics[ERROR_MESSAGE_SIZE], *rest = topics;
    unsigned seen = 0;
    assert_fails(ask(client, about("?")), KILN_UNSUPPORTED, LEAD);
    snprintf(topics, sizeof topics, "%s", strstr(error.message, LEAD) + strlen(LEAD));
    for (const char *topic; (topic = strsep(&rest, ", "));) {
        if (!*topic || strcmp(topic, "or") == 0)
            continue;
        ck_assert_msg(ask(client, about(topic)) || error.status == KILN_PERMISSION_DENIED, "%s: %s", topic,
                      error.message);
        for (int i = 0; i < COUNT(SECRETS); i++)
            seen |= (unsigned)(memmem(reply, reply_size, SECRETS[i], strlen(SECRETS[i])) != NULL) << i;
    }
    return seen;
}

START_TEST(a_tenant_sees_only_its_own_details) {
    start("[daemon]\ngroup = 61234\n" NEIGHBOURS_TENANT);
    become(NEIGHBOUR);
    prctl(PR_SET_NAME, "secret-process");
    kiln_client *named = leave_traces("secret-tenant"), *plain = leave_traces("");
    prctl(PR_SET_NAME, "curious");
    become(MEMBER);
    kiln_client *curious = connect_to(&own);
    ck_assert_uint_eq(secrets_seen(curious), 0);
    ck_assert_uint_eq(secrets_seen(NULL), 0);
    become(OWNER);
    kiln_client *administrator = connect_to(&own);
    ck_assert_uint_eq(secrets_seen(administrator) | secrets_seen(named), (1U << COUNT(SECRETS)) - 1);
    kiln_disconnect(administrator);
    kiln_disconnect(curious);
    kiln_disconnect(plain);
    kiln_disconnect(named);
}
END_TEST

static bool others_can_run_this_build(void) {
    char path[PATH_MAX] = "";
    struct stat file;
    bool reachable = readlink("/proc/self/exe", path, sizeof path - 1) > 0;
    for (char *slash; reachable && (slash = strrchr(path, '/')); *slash = '\0')
        reachable = stat(path, &file) == 0 && (file.st_mode & S_IXOTH);
    return reachable;
}

TCase *access_tests(void) {
    TCase *tests = tcase_create("access");
    if (geteuid() != 0 || !others_can_run_this_build()) {
        puts("SKIP: acting as other users: that takes root, and a build folder that they can read");
        return tests;
    }
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, without_a_group_only_the_owner_and_root_connect);
    tcase_add_test(tests, the_group_connects_and_nobody_else);
    tcase_add_test(tests, only_the_owner_and_root_administer);
    tcase_add_test(tests, a_tenant_sees_only_its_own_details);
    return tests;
}
