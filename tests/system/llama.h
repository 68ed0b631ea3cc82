/* A tenant with a small random Llama-like model: one program serves its prompt and its decode steps. All
 * tenants have equal weights, and each has a sequence and a cache of its own. */
#ifndef KILN_TESTS_SYSTEM_LLAMA_H
#define KILN_TESTS_SYSTEM_LLAMA_H

#include "tests/system/script.h"

enum {
    LLAMA_VOCABULARY = 50,
    LLAMA_PAGE = 16,
    LLAMA_MOST_ROWS = 24,
    LLAMA_MOST_PAGES = 40
};

struct llama_options {
    /* These leave the blueprint the same. */
    int seed;         /* of the tokens and of the cache's first content */
    int history;      /* keys that the cache starts with */
    int pages;        /* in the cache, and in the table */
    int max_rows;     /* up to LLAMA_MOST_ROWS */
    int shift;        /* of the inputs in their buffer, in units of 8 bytes */
    enum kind output; /* where the logits go */
    bool has_nan;     /* throughout its cache */

    /* Each of these makes another. */
    bool tokens_on_device;  /* so that embedding runs for each member */
    bool lengths_on_device; /* so that attention does */
    int window;
    int64_t ballast; /* the depth of a product that only takes time */
};

struct llama_inputs {
    int64_t slots[LLAMA_MOST_ROWS];
    int32_t tokens[LLAMA_MOST_ROWS], positions[LLAMA_MOST_ROWS], chosen[LLAMA_MOST_ROWS];
    int32_t kv_len, q_offsets[2], table[LLAMA_MOST_PAGES];
};

struct llama {
    struct llama_options options;
    kiln_client *client;
    kiln_program *program;
    kiln_buffer *shared, *mirror, *cache, *logits; /* the mirror is a copy of the inputs on the device */
    struct llama_inputs *inputs;
    int length, rows; /* the keys so far, and the rows of the latest run */
    kiln_job job;
};

/* What a run gives for its last row, and a digest of the cache after it. */
struct llama_result {
    float logits[LLAMA_VOCABULARY];
    int32_t chosen;
    uint32_t cache;
};

struct llama llama_open(const struct kilnd *daemon, struct llama_options options);

void assert_same_bits(struct llama_result one, struct llama_result other);

/* Writes the inputs of a run of the next `rows` tokens, which the caller may then spoil. */
void llama_prepare(struct llama *llama, int rows);
void llama_submit(struct llama *llama);

/* Waits for the run, which must succeed, and moves the sequence on. */
struct llama_result llama_collect(struct llama *llama);

/* Of all its bytes. */
uint32_t llama_digest(kiln_buffer *buffer);

/* Prepares, submits and collects. */
struct llama_result llama_run(struct llama *llama, int rows);

#endif
