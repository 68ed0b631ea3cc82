/* Several processes each upload the same random network and run it on a row of their own, first alone and
 * then all at once. None knows of the others, yet the daemon stores one copy and merges their runs. */
#include <jansson.h>
#include <kiln.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/half.h"

enum {
    LAYERS = 8,
    MAX_PROCESSES = 64,
    MAX_WIDTH = 8192,
    MAX_MILLISECONDS = 60000,
    NOISE_PERIOD = 1000003, /* a prime, so that rows differ */
    MIB = 1 << 20
};

struct report {
    long steps, changed; /* of those, the steps whose output was not that of the first run, which was alone */
    double steps_per_second;
};

struct counters {
    json_int_t passes, merged_runs, lone_passes, weights_bytes;
};

static void require(bool condition, const char *otherwise) {
    if (!condition) {
        fprintf(stderr, "merge: %s\n", otherwise);
        exit(EXIT_FAILURE);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, kiln_last_error());
}

static void fill_random(uint16_t *values, size_t count, double bound, long seed) {
    srand48(seed);
    for (size_t i = 0; i < count; i++)
        values[i] =
            i < NOISE_PERIOD ? bf16_from_f32((float)((2 * drand48() - 1) * bound)) : values[i - NOISE_PERIOD];
}

static size_t matrix_bytes(long width) {
    return (size_t)(width * width) * sizeof(uint16_t);
}

static kiln_buffer *upload(kiln_client *client, long width) {
    size_t size = LAYERS * matrix_bytes(width);
    uint16_t *values = malloc(size);
    require(values, "there is no memory for the weights");
    fill_random(values, size / sizeof *values, sqrt(6 / (double)width), 0); /* keeps a row's size past relu */
    kiln_buffer *weights;
    check(kiln_weights_create(client, values, size, &weights));
    free(values);
    return weights;
}

static kiln_program *record(kiln_client *client, long width, kiln_buffer *input, kiln_buffer *output) {
    kiln_buffer *weights = upload(client, width);
    kiln_program *program;
    check(kiln_program_create(client, NULL, &program));
    kiln_tensor x = kiln_matrix(input, 0, KILN_BF16, KILN_ROWS, width);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        kiln_tensor w = kiln_matrix(weights, layer * matrix_bytes(width), KILN_BF16, width, width);
        kiln_tensor out = kiln_matrix(output, 0, KILN_BF16, KILN_ROWS, width);
        if (layer + 1 < LAYERS)
            check(kiln_program_temporary(program, KILN_BF16, 2, (const int64_t[]){KILN_ROWS, width}, &out));
        const kiln_operand operands[] = {{"x", &x}, {"w", &w}, {"out", &out}};
        const kiln_param relu = {.name = "act", .type = KILN_VALUE_TEXT, .value.text = "relu"};
        const kiln_request request = {sizeof request,     .op = "linear",  .operands = operands,
                                      .operand_count = 3, .params = &relu, .param_count = 1};
        check(kiln_program_add(program, &request));
        x = out;
    }
    check(kiln_program_finish(program));
    return program;
}

/* Answers each deadline that comes over the channel with a report of its steps until then. */
static void be_tenant(int channel, long width, int number) {
    static uint16_t alone[MAX_WIDTH];
    size_t row_bytes = (size_t)width * sizeof *alone;
    kiln_client *client;
    kiln_buffer *input, *output;
    check(kiln_connect(NULL, &client));
    check(kiln_shared_create(client, row_bytes, &input));
    check(kiln_shared_create(client, row_bytes, &output));
    fill_random(kiln_buffer_data(input), (size_t)width, 1, number + 1);
    kiln_program *program = record(client, width, input, output);
    void *result = kiln_buffer_data(output);
    check(kiln_program_run(program, 1, NULL, NULL));
    require(memcmp(alone, result, row_bytes) != 0, "the output is all zeros");
    memcpy(alone, result, row_bytes);

    int64_t end;
    while (recv(channel, &end, sizeof end, 0) == sizeof end) {
        struct report report = {0};
        int64_t start = clock_ns();
        do {
            memset(result, 0, row_bytes);
            check(kiln_program_run(program, 1, NULL, NULL));
            report.steps++;
            report.changed += memcmp(alone, result, row_bytes) != 0;
        } while (clock_ns() < end);
        report.steps_per_second = (double)report.steps * NS_PER_S / (double)(clock_ns() - start);
        send(channel, &report, sizeof report, MSG_NOSIGNAL);
    }
    kiln_disconnect(client);
}

static struct report run_until(const int *channels, int count, int64_t end) {
    struct report total = {0}, report;
    for (int i = 0; i < count; i++)
        send(channels[i], &end, sizeof end, MSG_NOSIGNAL);
    for (int i = 0; i < count; i++) {
        require(recv(channels[i], &report, sizeof report, 0) == sizeof report, "a process has failed");
        total.steps += report.steps;
        total.changed += report.changed;
        total.steps_per_second += report.steps_per_second;
    }
    require(total.changed == 0, "an output differs from that of the same process alone");
    return total;
}

/* Returns once the process is ready, so that the next one's first run is alone too. */
static void start_tenant(int *channels, int number, long width) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "cannot make a socket");
    channels[number] = ends[0];
    pid_t pid = fork();
    require(pid >= 0, "cannot start a process");
    if (pid == 0) {
        for (int i = 0; i <= number; i++)
            close(channels[i]);
        be_tenant(ends[1], width, number);
        exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    run_until(&channels[number], 1, 0);
}

static struct counters read_counters(kiln_client *client) {
    struct counters counters;
    char *text;
    check(kiln_query(client, "stats", &text));
    json_t *stats = json_loads(text, 0, NULL);
    require(json_unpack(stats, "{s:I, s:{s:I, s:I, s:[I]}}", "weights_bytes", &counters.weights_bytes,
                        "merging", "passes", &counters.passes, "merged_runs", &counters.merged_runs,
                        "pass_sizes", &counters.lone_passes) == 0,
            "the daemon's statistics lack a field");
    json_decref(stats);
    free(text);
    return counters;
}

static void compare(const int *channels, int count, long width, long milliseconds) {
    kiln_client *client;
    check(kiln_connect(NULL, &client));
    struct report one = run_until(channels, 1, deadline_after(milliseconds));
    struct counters before = read_counters(client);
    struct report all = run_until(channels, count, deadline_after(milliseconds));
    struct counters after = read_counters(client);
    kiln_disconnect(client);

    json_int_t merged = after.merged_runs - before.merged_runs;
    json_int_t lone = all.steps - merged;
    json_int_t shared_passes = after.passes - before.passes - (after.lone_passes - before.lone_passes);
    require(merged > 0, "no runs were merged");
    printf("  weights       %.0f MiB uploaded, %.0f MiB stored\n",
           (double)count * LAYERS * (double)matrix_bytes(width) / MIB, (double)after.weights_bytes / MIB);
    printf("  one alone     %.0f steps/s\n", one.steps_per_second);
    printf("  all together  %.0f steps/s, %.1f times as many\n", all.steps_per_second,
           all.steps_per_second / one.steps_per_second);
    printf("  merging       %ld steps took %lld passes over the weights, %.1f steps a pass\n", all.steps,
           shared_passes + lone, (double)all.steps / (double)(shared_passes + lone));
    printf("  outputs       every step had the same bits as when its process was alone\n");
}

static long parse(const char *text, long least, long most) {
    char *end;
    long number = strtol(text, &end, 10);
    return *end || number < least || number > most ? 0 : number;
}

int main(int argc, char **argv) {
    int count = argc == 4 ? (int)parse(argv[1], 2, MAX_PROCESSES) : 0;
    long width = count ? parse(argv[2], 64, MAX_WIDTH) : 0;
    long milliseconds = width ? parse(argv[3], 1, MAX_MILLISECONDS) : 0;
    if (!milliseconds) {
        fprintf(stderr, "Usage: merge PROCESSES WIDTH MILLISECONDS, from 2 to %d, 64 to %d and 1 to %d\n",
                MAX_PROCESSES, MAX_WIDTH, MAX_MILLISECONDS);
        return 2;
    }
    int channels[MAX_PROCESSES], status;
    for (int i = 0; i < count; i++)
        start_tenant(channels, i, width);
    compare(channels, count, width, milliseconds);
    for (int i = 0; i < count; i++) {
        close(channels[i]);
        require(wait(&status) > 0 && status == 0, "a process has failed");
    }
    return EXIT_SUCCESS;
}
