/* Who may be which tenant. The users here need not exist. */
#include <unistd.h>

#include "server/tenant.h"
#include "tests/server/cases.h"

static struct section sections[3];
static struct config config;
static struct tenants tenants;
static struct tenant *tenant;
static struct error error;

static void describe(struct section *section, enum section_kind kind, const char *name, const char *key,
                     const char *value) {
    size_t index;
    section_init(section, kind);
    assert_passes(section_set_name(section, name, &error) &&
                  section_set(section, key, value, &index, &error));
}

static void set_up(void) {
    size_t index;
    config_init(&config);
    describe(&sections[0], SECTION_TENANT, "listed", "users", "70001, 70002");
    assert_passes(section_set(&sections[0], "groups", "80001", &index, &error));
    describe(&sections[1], SECTION_TENANT, "unlisted", "weight", "2");
    describe(&sections[2], SECTION_USER, "70003", "weight", "7");
    config.sections = sections;
    config.section_count = COUNT(sections);
}

static void tear_down(void) {
    tenants_clear(&tenants);
}

static bool claim(const char *name, uid_t user, gid_t group) {
    struct claim asked = {.fd = -1, .peer = {.uid = user, .gid = group}};
    snprintf(asked.tenant, sizeof asked.tenant, "%s", name);
    return tenants_find(&tenants, &config, &asked, &tenant, &error);
}

START_TEST(only_listed_users_and_groups_claim_a_name) {
    assert_passes(claim("listed", 70002, 1));
    const struct tenant *first = tenant;
    assert_passes(claim("LISTED", 70009, 80001));
    ck_assert_ptr_eq(tenant, first);
    assert_fails(claim("listed", 80001, 70001), KILN_PERMISSION_DENIED, "no tenant 'listed' that uid 80001");
    assert_fails(claim("unlisted", 70001, 80001), KILN_PERMISSION_DENIED, "no tenant 'unlisted'");
    assert_passes(claim("unlisted", geteuid(), 1));
    assert_fails(claim("uid:70003", geteuid(), 1), KILN_PERMISSION_DENIED, "no tenant 'uid:70003'");
}
END_TEST

START_TEST(each_user_is_a_tenant) {
    assert_passes(claim("", 70003, 1));
    const struct tenant *configured = tenant;
    ck_assert_str_eq(tenant->name, "uid:70003");
    ck_assert_uint_eq(tenant->weight, 7);
    assert_passes(claim("", 70004, 1));
    ck_assert_uint_eq(tenant->weight, 1);
    ck_assert_str_ne(tenant->circle, configured->circle);
    assert_passes(claim("uid:70003", 70003, 1));
    ck_assert_ptr_eq(tenant, configured);
}
END_TEST

TCase *tenant_tests(void) {
    TCase *tests = tcase_create("tenants");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_listed_users_and_groups_claim_a_name);
    tcase_add_test(tests, each_user_is_a_tenant);
    return tests;
}
