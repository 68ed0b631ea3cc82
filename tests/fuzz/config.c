/* Any bytes as kilnd's configuration. A refusal names the file, and an accepted one means the same with a BOM
 * and Windows' line endings. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/config.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"

static const char BOM[] = "\xef\xbb\xbf";

/* What --check-config would print, for the caller to free; or NULL. */
static char *settings_of(const void *data, size_t size, struct error *error) {
    struct config config;
    char path[32], *printed = NULL;
    int fd = file_holding(data, size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    config_init(&config);
    if (config_load(&config, path, error)) {
        size_t printed_size;
        FILE *stream = open_memstream(&printed, &printed_size);
        require(stream, "there is memory for the settings");
        config_print(&config, stream);
        fclose(stream);
    } else {
        require(strncmp(error->message, path, strlen(path)) == 0, "a refusal names the file");
    }
    config_clear(&config);
    close(fd);
    return printed;
}

static void check_as_windows_saves_it(const uint8_t *data, size_t size, const char *settings) {
    struct error error;
    char *text = malloc(sizeof BOM + 2 * size), *end = text;
    require(text, "there is memory for a copy");
    if (size < strlen(BOM) || memcmp(data, BOM, strlen(BOM)) != 0)
        end = stpcpy(text, BOM);
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '\n')
            *end++ = '\r';
        *end++ = (char)data[i];
    }
    char *again = settings_of(text, (size_t)(end - text), &error);
    require_success(again);
    require(strcmp(again, settings) == 0, "a BOM and CRLF change no setting");
    free(again);
    free(text);
}

static void check(const uint8_t *data, size_t size) {
    struct error error;
    char *settings = settings_of(data, size, &error);
    fuzz_count(settings != NULL, &error);
    if (settings)
        check_as_windows_saves_it(data, size, settings);
    free(settings);
}

static const char *const SAMPLES[] = {
    "[daemon]\nsocket = \"/run/my kiln\" # here\ndrain_ms: 100\n[Device]\ndevice = cuda:1\ncpu_isa = "
    "avx2\nforce_staging = yes",
    "; limits\r\n[limits]\r\n  scratch = 1.5 GiB\r\njob_flops = 1e12\r\nweights_cache = "
    "0\r\n[dispatch]\r\nspin_us = 50\r\n",
    "[tenants]\nhighest_class = normal\n[user 1001]\ndevice_memory = 8G\nsharing_group = lab\n"
    "[tenant chat]\nusers = 0, 1001\ngroups = 7\nweight = 4\nqueue_depth = unlimited\n"
    "[weights self]\nfile = /proc/self/exe\ntenants = chat, *\n",
};

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    return distort_text(input, SAMPLES[number], distortions);
}

const struct fuzz_target config_target = {"config",       check,          seed,
                                          COUNT(SAMPLES), .rounds = 1000, .must_occur = {KILN_BAD_FILE}};
