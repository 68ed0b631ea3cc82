/* Uploading, sharing and attaching weights, on the daemon that $KILN_SOCKET names. Usage: weights_bench [MiB]
 */
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/core/random.h"
#include "kiln.h"
#include "protocol/clock.h"

enum {
    DEFAULT_MIB = 1024,
    PROCESSES = 8,
    SMALL_COUNT = 4000,
    SMALL_BYTES = 16 << 10,
    PROBE_PAUSE_US = 2000
};

struct model {
    int fd;
    size_t size;
    int64_t *words;
};

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "weights_bench: cannot %s: %s\n", what, kiln_last_error());
        exit(EXIT_FAILURE);
    }
}

static kiln_client *new_client(void) {
    kiln_client *client;
    require(kiln_connect(NULL, &client) == KILN_OK, "connect");
    return client;
}

static double ms_since(int64_t start) {
    return (double)(clock_ns() - start) / NS_PER_MS;
}

static void report(const char *what, const struct model *model, int64_t start) {
    double ms = ms_since(start);
    printf("%-44s %9.1f ms %6.2f GB/s\n", what, ms, (double)model->size / ms / 1e6);
}

static double mebibytes_in_use(kiln_client *client) {
    char *text;
    require(kiln_query(client, "stats", &text) == KILN_OK, "query");
    json_t *stats = json_loads(text, 0, NULL);
    double bytes = json_number_value(json_object_get(stats, "weights_bytes"));
    json_decref(stats);
    free(text);
    return bytes / (1 << 20);
}

static struct model make_model(size_t size) {
    struct model model = {memfd_create("model", 0), size, NULL};
    uint64_t random = (uint64_t)clock_ns();
    require(ftruncate(model.fd, (off_t)size) == 0, "make the file");
    model.words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, model.fd, 0);
    require(model.words != MAP_FAILED, "map the file");
    for (size_t i = 0; i < size / sizeof *model.words; i++)
        model.words[i] = random_between(&random, 1, INT64_MAX);
    return model;
}

static kiln_buffer *upload(kiln_client *client, const struct model *model) {
    const kiln_extent whole = {model->fd, 0, 0, model->size};
    kiln_buffer *buffer;
    require(kiln_weights_upload(
                client, &(kiln_upload){sizeof(kiln_upload), 0, model->size, &whole, .extent_count = 1},
                &buffer) == KILN_OK,
            "upload");
    return buffer;
}

static void read_plainly(const struct model *model) {
    int64_t start = clock_ns();
    char *copy = malloc(model->size);
    require(copy != NULL, "allocate");
    for (ssize_t done = 0, count; (size_t)done < model->size; done += count)
        require((count = pread(model->fd, copy + done, model->size - (size_t)done, done)) > 0, "read");
    report("peer: read the file into new host memory", model, start);
    free(copy);
}

static void upload_alone(const struct model *model) {
    kiln_client *client = new_client();
    kiln_buffer *buffer;
    int64_t start = clock_ns();
    require(kiln_weights_publish(upload(client, model), "bench", NULL) == KILN_OK, "publish");
    report("upload new weights", model, start);
    start = clock_ns();
    upload(client, model);
    report("upload them again", model, start);
    start = clock_ns();
    require(kiln_weights_create(client, model->words, model->size, &buffer) == KILN_OK, "create");
    report("the same, by kiln_weights_create", model, start);
    start = clock_ns();
    kiln_client *second = new_client();
    require(kiln_weights_attach(second, "bench", &buffer) == KILN_OK, "attach");
    printf("%-44s %9.1f ms\n", "connect and attach", ms_since(start));
    kiln_disconnect(second);
    kiln_disconnect(client);
}

/* Meanwhile this process makes and releases a buffer, again and again. */
static void upload_together(const struct model *model) {
    double peak = 0, slowest = 0;
    kiln_client *client = new_client();
    while (mebibytes_in_use(client) > 0)
        usleep(PROBE_PAUSE_US);
    model->words[0]++;
    fflush(stdout);
    int64_t start = clock_ns();
    for (int i = 0; i < PROCESSES; i++) {
        pid_t pid = fork();
        require(pid >= 0, "fork");
        if (pid == 0)
            _exit(upload(new_client(), model) == NULL);
    }
    for (int left = PROCESSES, status = 0; left > 0; usleep(PROBE_PAUSE_US)) {
        kiln_buffer *buffer;
        int64_t asked = clock_ns();
        require(kiln_device_create(client, 1, &buffer) == KILN_OK && kiln_buffer_release(buffer) == KILN_OK,
                "probe");
        double ms = ms_since(asked), used = mebibytes_in_use(client);
        slowest = ms > slowest ? ms : slowest;
        peak = used > peak ? used : peak;
        left -= waitpid(-1, &status, WNOHANG) > 0;
        require(status == 0, "upload together");
    }
    printf("%d processes upload new weights at once %15.1f ms; peak %.0f MiB; another's slowest create and "
           "release %.1f ms\n",
           PROCESSES, ms_since(start), peak, slowest);
    kiln_disconnect(client);
}

static void upload_small(const struct model *model) {
    kiln_client *client = new_client();
    kiln_buffer *buffer;
    int64_t start = clock_ns();
    for (int i = 0; i < SMALL_COUNT; i++)
        require(kiln_weights_create(client, model->words + i, SMALL_BYTES, &buffer) == KILN_OK, "create");
    printf("create %d weights of %d KiB %24.1f ms\n", SMALL_COUNT, SMALL_BYTES >> 10, ms_since(start));
    kiln_disconnect(client);
}

int main(int count, char **words) {
    long mebibytes = count > 1 ? strtol(words[1], NULL, 10) : DEFAULT_MIB;
    if (mebibytes < 1 || mebibytes > 1 << 20) {
        fputs("Usage: weights_bench [MiB]\n", stderr);
        return 2;
    }
    const struct model model = make_model((size_t)mebibytes << 20);
    printf("Weights of %ld MiB, from a file in memory\n", mebibytes);
    read_plainly(&model);
    upload_alone(&model);
    upload_together(&model);
    upload_small(&model);
    return EXIT_SUCCESS;
}
