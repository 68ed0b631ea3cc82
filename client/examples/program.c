/* Records a network of two layers once, and runs it on batches of different sizes:
 * cc program.c $(pkg-config --cflags --libs kiln) */
#include <kiln.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_ROWS = 4
};

struct exchange {
    float inputs[MAX_ROWS][2], scores[MAX_ROWS];
};

static const struct weights {
    float first[3][2], second[1][3];
} WEIGHTS = {{{1, -1}, {2, 1}, {-3, 2}}, {{4, 5, 6}}};

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "%s: %s\n", kiln_status_name(status), kiln_last_error());
        exit(1);
    }
}

/* An operand that is NULL is left out. */
static void add(kiln_program *program, const char *op, const kiln_tensor *x, const kiln_tensor *w,
                const kiln_tensor *out) {
    const kiln_operand operands[] = {{"x", x}, {"w", w}, {"out", out}};
    const kiln_request request = {sizeof request, .op = op, .operands = operands, .operand_count = 3};
    check(kiln_program_add(program, &request));
}

static kiln_program *record(kiln_client *client, const kiln_buffer *weights, const kiln_buffer *shared) {
    const kiln_program_options options = {sizeof options, .max_rows = MAX_ROWS};
    kiln_tensor first = kiln_matrix(weights, offsetof(struct weights, first), KILN_F32, 3, 2);
    kiln_tensor second = kiln_matrix(weights, offsetof(struct weights, second), KILN_F32, 1, 3);
    kiln_tensor inputs = kiln_matrix(shared, offsetof(struct exchange, inputs), KILN_F32, KILN_ROWS, 2);
    kiln_tensor scores = kiln_matrix(shared, offsetof(struct exchange, scores), KILN_F32, KILN_ROWS, 1);
    kiln_tensor hidden;
    kiln_program *program;
    check(kiln_program_create(client, &options, &program));
    check(kiln_program_temporary(program, KILN_F32, 2, (const int64_t[]){KILN_ROWS, 3}, &hidden));
    add(program, "linear", &inputs, &first, &hidden);
    add(program, "relu", &hidden, NULL, &hidden);
    add(program, "linear", &hidden, &second, &scores);
    check(kiln_program_finish(program));
    return program;
}

int main(void) {
    kiln_client *client;
    kiln_buffer *weights, *shared;
    check(kiln_connect(NULL, &client));
    check(kiln_weights_create(client, &WEIGHTS, sizeof WEIGHTS, &weights));
    check(kiln_shared_create(client, sizeof(struct exchange), &shared));
    kiln_program *program = record(client, weights, shared);

    struct exchange *exchange = kiln_buffer_data(shared);
    for (int i = 0; i < 2 * MAX_ROWS; i++)
        exchange->inputs[i / 2][i % 2] = (float)i;
    for (int rows = 1; rows <= MAX_ROWS; rows += 3) {
        check(kiln_program_run(program, rows, NULL, NULL));
        for (int row = 0; row < rows; row++)
            printf("%g%c", exchange->scores[row], row + 1 < rows ? ' ' : '\n');
    }
    kiln_disconnect(client);
    return 0;
}
