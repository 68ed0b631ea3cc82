#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/config.h"
#include "tests/server/cases.h"

static const char *shipped;
static struct config config;
static struct error error;

static bool load_bytes(const char *text, size_t size) {
    char path[32];
    int fd = memfd_create("config", 0);
    ck_assert_int_eq(write(fd, text, size), size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    config_clear(&config);
    config_init(&config);
    bool loaded = config_load(&config, path, &error);
    close(fd);
    return loaded;
}

static bool load(const char *text) {
    return load_bytes(text, strlen(text));
}

static const char *const SAME[] = {
    "[device]\ndevice = cuda:1\n[limits]\nscratch = 1536 MiB\nbuffers = 700\n",
    "\xef\xbb\xbf[device]\r\ndevice = cuda:1\r\n\r\n[limits]\r\nscratch = 1536 MiB\r\nbuffers = 700\r\n",
    "[device]\rdevice = cuda:1\r[limits]\rscratch = 1536 MiB\rbuffers = 700",
    "[DEVICE]\nDevice=CUDA:1\n[ Limits ]\nSCRATCH=1.5g\nBuffers=7e2",
    "\n \n  [device]\n\tdevice = cuda:1  \n[limits]\n  scratch = 1610612736\n    buffers : 700\n",
    "; a\n[device] # b\ndevice = \"cuda:1\" # c\n[limits]\nscratch = '1536M' ; d\nbuffers = 0700\n",
};

START_TEST(spellings_read_alike) {
    assert_passes(load(SAME[_i]));
    ck_assert_str_eq(config.device, "cuda:1");
    ck_assert_uint_eq(config.scratch, UINT64_C(1536) << 20);
    ck_assert_uint_eq(config.buffers, 700);
}
END_TEST

static const char *const WRONG[][2] = {
    {"[limits]\nbufers = 1\n", ":2: [limits] has no setting 'bufers'; it has connections, buffers"},
    {"buffers = 1\n", ":1: buffers belongs under [limits]"},
    {"[limts]\r\n\r\nx = 1\r\n", ":3: 'x' is not under one of the sections"},
    {"[limits]\nbuffers = 1\nBUFFERS = 2\n", ":3: BUFFERS was already set on line 2"},
    {"[limits]\nbuffers\n", ":2: 'buffers' is not a [section]"},
    {"[limits\n", ":1: '[limits' must be a [section]"},
    {"[limits] buffers = 1\n", ":1: '[limits] buffers = 1' must be a [section] alone"},
    {"[limits]\nbuffers =\n", ":2: buffers is ''"},
    {"[limits]\nbuffers = -1\n", "buffers is '-1'"},
    {"[limits]\nbuffers = 0\n", "buffers is 0; it must be from 1 to 1048576"},
    {"[limits]\nbuffers = 1e999\n", "it must be from 1 to"},
    {"[limits]\nbuffers = 0x10\n", "buffers is '0x10'"},
    {"[limits]\nbuffers = 2,000\n", "buffers is '2,000'"},
    {"[limits]\nbuffers = 2.000\n", "buffers is '2.000'"},
    {"[limits]\nscratch = 4 GB\n", "scratch is '4 GB'; it must be a size in bytes, KiB"},
    {"[limits]\nscratch = 4\xc2\xa0GiB\n", ":2: the line holds a no-break space"},
    {"[device]\ndevice = cuda\n", "device is 'cuda'; it must be auto, cpu, cuda:N or hip:N"},
    {"[device]\nforce_staging = \x1b[2J\n", "force_staging is '\\x1b[2J'; it must be yes or no"},
    {"[tenant]\n", ":1: [tenant] needs a name"},
    {"[tenants chat]\n", ":1: [tenants] takes no name"},
    {"[tenant uid:0]\n", ":1: the name is 'uid:0'; it must be at most 63 letters"},
    {"[tenant a]\n\n[Tenant A]\n", ":3: [Tenant A] was already begun on line 1"},
    {"[user root]\n[user 0]\n", ":2: [user 0] was already begun on line 1"},
    {"[user no-such-user]\n", ":1: this machine has no user 'no-such-user'"},
    {"[tenant a]\nusers = root, -1\n", ":2: this machine has no user '-1'"},
    {"[tenant a]\ngroups = no-such-group\n", ":2: this machine has no group 'no-such-group'"},
    {"[tenant a]\nweight = 2\nweight = 3\n", ":3: weight was already set on line 2"},
    {"[tenant a]\nweight = 0\n", ":2: weight is 0; it must be from 1 to 10000"},
    {"[tenants]\nusers = root\n", ":2: [tenants] has no setting 'users'; it has weight, highest_class"},
    {"[tenants]\nhighest_class = top\n",
     ":2: highest_class is 'top'; it must be interactive, normal or batch"},
    {"[tenants]\nqueue_depth = none\n", ":2: queue_depth is 'none'; it must be unlimited or a whole number"},
    {"[tenants]\nsharing_group = a, b\n", ":2: sharing_group is 'a, b'"},
    {"[weights w]\ntenants = *\n", ":1: [weights w] needs a file"},
    {"[weights w]\nfile = /\n", ":1: nobody may attach [weights w]"},
    {"[weights w]\nfile = /\ntenants = chat\n", ":3: there is no [tenant chat]"},
    {"[weights w]\nfile = /\ntenants = *\n", ":2: / is not a regular file"},
    {"[weights w]\nusers = 0\nfile = /nonexistent\n", ":3: /nonexistent: No such file"},
};

START_TEST(errors_name_the_line_and_the_cause) {
    assert_fails(load(WRONG[_i][0]), KILN_BAD_FILE, WRONG[_i][1]);
}
END_TEST

START_TEST(long_lines_are_never_split) {
    char text[1200];
    snprintf(text, sizeof text, "[limits]\n#%0198d buffers = 5\nconnections = 3 # %0600d\n", 0, 0);
    assert_passes(load(text));
    ck_assert_uint_eq(config.buffers, 16384);
    ck_assert_uint_eq(config.connections, 3);
    snprintf(text, sizeof text, "[device]\ntables = /%0290d\n", 0);
    assert_fails(load(text), KILN_BAD_FILE, ":2: the line is 300 bytes long");
}
END_TEST

START_TEST(unreadable_files_are_named) {
    assert_fails(load_bytes("\xff\xfe[\0l\0", 6), KILN_BAD_FILE, "save it as UTF-8");
    assert_fails(config_load(&config, "/nonexistent/k.conf", &error), KILN_BAD_FILE, "k.conf: No such file");
    assert_fails(config_load(&config, "/", &error), KILN_BAD_FILE, "Is a directory");
    assert_fails(config_load(&config, "/dev/zero", &error), KILN_BAD_FILE, "over the limit of 262144 bytes");
}
END_TEST

static char *printed(void) {
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    config_print(&config, out);
    fclose(out);
    return text;
}

START_TEST(the_shipped_file_gives_every_default) {
    config_init(&config);
    char *defaults = printed();
    memset(&config, 1, offsetof(struct config, tenant_defaults));
    memset(&config.tenant_defaults.weight, 1, sizeof(struct section) - offsetof(struct section, weight));
    assert_passes(config_load(&config, shipped, &error));
    char *from_file = printed();
    ck_assert_str_eq(from_file, defaults);
    assert_passes(load(defaults));
    free(defaults);
    free(from_file);
}
END_TEST

#define LONG_NAME "a-name-that-is-longer-than-the-fifty-bytes-that-inih-keeps"

START_TEST(tenants_inherit_defaults_from_anywhere_in_the_file) {
    assert_passes(
        load("[tenant Chat]\nweight = 4\nusers = root 7\n[ Tenant  " LONG_NAME " ]\n[user 12]\n"
             "device_memory = Unlimited\n[weights My Model]\nfile = /proc/self/exe\ntenants = CHAT\n"
             "users = 5\n[tenants]\nweight = 2\ndevice_memory = 1 GiB\nsharing_group = Lab\n"));
    const struct section *sections = config.sections;
    ck_assert_uint_eq(config.section_count, 4);
    ck_assert_str_eq(sections[1].name, LONG_NAME);
    ck_assert(sections[0].weight == 4 && sections[1].weight == 2 && sections[2].weight == 2);
    ck_assert(sections[0].device_memory == 1 << 30 && sections[2].device_memory == CONFIG_UNLIMITED);
    ck_assert(sections[0].users.count == 2 && sections[0].users.ids[1] == 7);
    ck_assert_str_eq(sections[2].sharing_group, "lab");
    ck_assert(section_admits(&sections[3], "chat") && section_admits(&sections[3], "uid:5"));
    ck_assert(!section_admits(&sections[3], "uid:55") && !section_admits(&sections[3], "cha"));
    char *first = printed();
    assert_passes(load(first));
    char *second = printed();
    ck_assert_str_eq(first, second);
    free(first);
    free(second);
}
END_TEST

TCase *config_tests(const char *shipped_file) {
    TCase *tests = tcase_create("config");
    shipped = shipped_file;
    tcase_add_loop_test(tests, spellings_read_alike, 0, COUNT(SAME));
    tcase_add_loop_test(tests, errors_name_the_line_and_the_cause, 0, COUNT(WRONG));
    tcase_add_test(tests, long_lines_are_never_split);
    tcase_add_test(tests, unreadable_files_are_named);
    tcase_add_test(tests, the_shipped_file_gives_every_default);
    tcase_add_test(tests, tenants_inherit_defaults_from_anywhere_in_the_file);
    return tests;
}
