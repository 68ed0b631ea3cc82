/* A script is a function that issues f32 ops. They go into a program, or run one by one with device buffers
 * for temporaries, so that the two can be compared. */
#ifndef KILN_TESTS_SYSTEM_SCRIPT_H
#define KILN_TESTS_SYSTEM_SCRIPT_H

#include "tests/system/fixture.h"

enum {
    SCRIPT_MAX_ROWS = 5,
    WIDTH = 24,
    AREA = 4096, /* floats: room for any one operand */
    AREAS = 6
};

struct script {
    kiln_client *client;
    kiln_program *program; /* NULL runs each op at once */
    int64_t rows;          /* KILN_ROWS in a program */
    kiln_buffer *data;     /* AREAS areas, which start with random small integers */
    kiln_buffer *weights;  /* likewise */
};

/* With a max_rows of 0 there is no program. */
struct script script_open(kiln_client *client, enum kind kind, int64_t max_rows);

/* Dense matrices in an area of the data, in the weights, and in a new temporary. */
kiln_tensor in_data(const struct script *script, int area, int64_t rows, int64_t columns);
kiln_tensor in_weights(const struct script *script, int area, int64_t rows, int64_t columns);
kiln_tensor temporary(const struct script *script, int64_t rows, int64_t columns);

/* `count` columns of a matrix, `step` apart. */
kiln_tensor columns_of(kiln_tensor matrix, int64_t first, int64_t count, int64_t step);

/* `params` is like "act=relu beta=1". The operands follow as {"name", &tensor}. */
#define issue(script, op, params, ...)                                                                       \
    issue_listed((script), (op), (params), (const kiln_operand[]){__VA_ARGS__, {NULL, NULL}})
void issue_listed(const struct script *script, const char *op, const char *params,
                  const kiln_operand *operands);

/* out = x times some weights of the right shape. */
void issue_linear(const struct script *script, kiln_tensor x, kiln_tensor out);

/* The caller owns the answer. */
json_t *describe(kiln_program *program);

struct scenario {
    void (*write)(const struct script *script);
    const char *ops; /* of the finished program, as a JSON object with ' for quotes; NULL for any */
};

/* On the plain and the staging daemon, with shared and device data, and with each row count: the program has
 * those ops, and leaves the data as they do one by one, although scratch starts full of NaN. */
void check_scenario(const struct scenario *scenario);

#endif
