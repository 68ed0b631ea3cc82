#include "tests/system/tenancy.h"

#include <stdio.h>

struct kilnd tenancy;

#define CONFIG                                                                                               \
    "[daemon]\nwatchdog_ms = 3600000\n"                                                                      \
    "[limits]\ndevice_memory = 96 MiB\nweights_cache = 48 MiB\nupload_threads = 3\n"                         \
    "[tenant small]\ndevice_memory = 1 MiB\nshared_memory = 64 KiB\nweight = 3\n"                            \
    "[tenant meek]\nconnections = 2\nhighest_class = batch\n"                                                \
    "[tenant ann]\nsharing_group = lab\npublish_to_group = yes\n"                                            \
    "[tenant bob]\nsharing_group = lab\n"                                                                    \
    "[tenant lab]\n"                                                                                         \
    "[tenant theirs]\nusers = 70001\n"                                                                       \
    "[weights model]\nfile = %s\ntenants = bob, small\n"

static bool write_model(const char *path) {
    static const float VALUES[] = {5, 6, 7, 8};
    const uint64_t length = sizeof MODEL_HEADER - 1;
    FILE *file = fopen(path, "w");
    if (!file)
        return false;
    fwrite(&length, sizeof length, 1, file);
    fputs(MODEL_HEADER, file);
    fwrite(VALUES, sizeof VALUES, 1, file);
    return fclose(file) == 0;
}

bool tenancy_start(void) {
    char model[sizeof tenancy.root + 32], config[sizeof model];
    if (!kilnd_prepare(&tenancy, ""))
        return false;
    snprintf(model, sizeof model, "%s/model.safetensors", tenancy.root);
    snprintf(config, sizeof config, "%s/kilnd.conf", tenancy.root);
    FILE *file = fopen(config, "w");
    if (!file)
        return false;
    fprintf(file, CONFIG, model);
    return fclose(file) == 0 && write_model(model) && kilnd_start(&tenancy, test_device());
}

kiln_status try_connect_as(const char *tenant, const char *service_class, kiln_client **client) {
    return kiln_connect(&(kiln_connect_options){sizeof(kiln_connect_options), 60000, tenancy.dir, tenant,
                                                .service_class = service_class},
                        client);
}

kiln_client *connect_as(const char *tenant) {
    kiln_client *client = NULL;
    assert_ok(try_connect_as(tenant, NULL, &client));
    return client;
}

int64_t used_of(kiln_client *client, const char *quota) {
    json_t *tenant = query(client, "tenant"), *used = json_object_get(json_object_get(tenant, quota), "used");
    ck_assert_msg(json_is_integer(used), "the tenant has no quota %s", quota);
    int64_t number = json_integer_value(used);
    json_decref(tenant);
    return number;
}
