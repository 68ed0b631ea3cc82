/* `kiln tenants`: who uses the daemon, and how much. */
#include <pwd.h>

#include "client/cli/columns.h"
#include "client/cli/daemon.h"

static void add_user(struct columns *table, const json_t *object) {
    uid_t uid = (uid_t)member_number(object, "uid");
    const struct passwd *user = getpwuid(uid);
    user ? columns_add(table, "%s", user->pw_name) : columns_add(table, "%u", uid);
}

static void add_quota(struct columns *table, const json_t *quota) {
    bool limited = json_object_get(quota, "limit") != NULL;
    columns_add(table, "%s%s%s", amount_of_bytes(member_number(quota, "used")).text, limited ? " / " : "",
                limited ? amount_of_bytes(member_number(quota, "limit")).text : "");
}

static void add_mean(struct columns *table, const json_t *histogram) {
    double total = 0;
    size_t index;
    const json_t *count;
    json_array_foreach(json_object_get(histogram, "counts"), index, count) total += json_number_value(count);
    columns_add(table, "%s",
                total > 0 ? amount_of_time(member_number(histogram, "sum_ns") / total).text : "");
}

static void add_tenant(struct columns *table, const json_t *tenant) {
    columns_add(table, "%s", member_text(tenant, "name"));
    add_user(table, tenant);
    columns_add(table, "%.0f", member_number(tenant, "weight"));
    columns_add(table, "%s", amount_of_bytes(member_number(tenant, "private_bytes")).text);
    columns_add(table, "%s", amount_of_bytes(member_number(tenant, "shared_weights_bytes")).text);
    add_quota(table, json_object_get(tenant, "device_memory"));
    add_quota(table, json_object_get(tenant, "shared_memory"));
    columns_add(table, "%.0f", member_number(tenant, "jobs"));
    columns_add(table, "%s", amount_of_time(member_number(tenant, "device_ns")).text);
    add_mean(table, json_object_get(tenant, "queue"));
}

/* Returns how many of them the answer has no room for. */
static double add_clients(struct columns *table, const json_t *tenant) {
    const json_t *clients = json_object_get(tenant, "clients"), *client;
    size_t index;
    json_array_foreach(clients, index, client) {
        columns_add(table, "%.0f", member_number(client, "id"));
        columns_add(table, "%s", member_text(tenant, "name"));
        add_user(table, client);
        columns_add(table, "%.0f", member_number(client, "pid"));
        columns_add(table, "%s", member_text(client, "class"));
        columns_add(table, "%s", member_text(client, "process"));
    }
    return member_number(json_object_get(tenant, "connections"), "used") - (double)json_array_size(clients);
}

static void print_tenants(const json_t *answer) {
    struct columns tenants =
        columns_start("llrrrrrrrr", "TENANT USER WEIGHT PRIVATE SHARED DEVICE HOST JOBS TIME WAIT");
    struct columns clients = columns_start("rllrll", "CONNECTION TENANT USER PID CLASS PROCESS");
    double unlisted = 0;
    size_t index;
    const json_t *tenant;
    json_array_foreach(json_object_get(answer, "tenants"), index, tenant) {
        add_tenant(&tenants, tenant);
        unlisted += add_clients(&clients, tenant);
    }
    columns_finish(&tenants);
    if (member_number(answer, "left_out") > 0)
        printf("and %.0f more tenants\n", member_number(answer, "left_out"));
    putchar('\n');
    columns_finish(&clients);
    if (unlisted > 0)
        printf("and %.0f more connections\n", unlisted);
}

static bool show(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *answer;
    if (!daemon_query(client, "tenants", &answer, error))
        return false;
    (arguments->json ? print_json : print_tenants)(answer);
    json_decref(answer);
    return true;
}

const struct command tenants_command = {
    .name = "tenants",
    .summary = "list the tenants and their connections, with memory and device time",
    .help = "Usage: kiln tenants [--json]\n\n"
            "Root and the daemon's user see every tenant, and others only their own.\n\n"
            "Columns:\n"
            "  PRIVATE  device memory that only this tenant uses\n"
            "  SHARED   weights that are preloaded, or that another tenant holds too\n"
            "  DEVICE   both together, and the device_memory quota if there is one\n"
            "  HOST     buffers in shared host memory, and the shared_memory quota\n"
            "  TIME     device time since the daemon started\n"
            "  WAIT     the mean time that its jobs waited for the device\n\n"
            "Examples:\n"
            "  kiln tenants\n"
            "  kiln tenants --json | jq '.tenants[].clients[].pid'\n",
    .options = OPTION_JSON,
    .session = show,
};
