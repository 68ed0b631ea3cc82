/* What the system tests share: daemons that serve them all, and a tenant's usual moves. */
#ifndef KILN_TESTS_SYSTEM_FIXTURE_H
#define KILN_TESTS_SYSTEM_FIXTURE_H

#include <jansson.h>
#include <unistd.h>

#include "kiln.h"
#include "protocol/clock.h"
#include "tests/server/checks.h"
#include "tests/system/kilnd.h"

enum {
    PLAIN,
    STAGED,  /* stages shared operands even on the CPU, and yields whenever another waits */
    TIGHT,   /* with small limits: see main.c */
    MERGING, /* holds back a job that can merge until MERGING_QUORUM of its kind are ready */
    MERGING_STAGED,
    DAEMON_COUNT
};
enum {
    MERGING_QUORUM = 3
};
extern struct kilnd daemons[DAEMON_COUNT];

TCase *access_tests(void);
TCase *attention_tests(void);
TCase *client_tests(void);
TCase *eviction_tests(void);
TCase *field_tests(void);
TCase *exhaustion_tests(void);
TCase *index_tests(void);
TCase *job_tests(void);
TCase *lifecycle_tests(void);
TCase *merged_op_tests(void);
TCase *merged_run_tests(void);
TCase *nng_tests(void);
TCase *program_refusal_tests(void);
TCase *program_rewrite_tests(void);
TCase *program_tests(void);
TCase *recovery_tests(void);
TCase *refusal_tests(void);
TCase *reload_tests(void);
TCase *scheduling_tests(void);
TCase *settings_tests(void);
TCase *sharing_tests(void);
TCase *stage_tests(void);
TCase *tenant_tests(void);
TCase *watch_tests(void);
TCase *weights_tests(void);
TCase *wire_tests(void);

#define assert_ok(call) ck_assert_msg((call) == KILN_OK, "%s: %s", #call, kiln_last_error())
#define assert_status(call, wanted, part)                                                                    \
    check_failure((call), kiln_last_error(), (wanted), (part), __FILE__, __LINE__)

/* The limit only ends a hang. */
#define assert_eventually(condition)                                                                         \
    for (int64_t limit = deadline_after(60000); !(condition); usleep(2000))                                  \
    ck_assert_msg(clock_ns() < limit, "it never came true that %s", #condition)

enum kind {
    SHARED,
    DEVICE,
    WEIGHTS
};

kiln_status try_connect(const struct kilnd *daemon, kiln_client **client);
kiln_client *connect_to(const struct kilnd *daemon);

/* NULL data leaves it zeroed. */
kiln_buffer *make_buffer(kiln_client *client, enum kind kind, const void *data, size_t size);

/* The caller owns the answer. */
json_t *query(kiln_client *client, const char *topic);
int64_t stat_of(kiln_client *client, const char *name);

kiln_param text_field(const char *name, const char *text);

/* Over the samples whose first two labels are these, where NULL is any. A histogram gives its count. */
int64_t metric_total(kiln_client *client, const char *name, const char *first, const char *second);

/* Waits until earlier tests' connections are gone, leaving `client` the only one. */
void wait_until_alone(kiln_client *client);

/* A small f32 product whose output starts as NaN and infinities. */
struct product {
    kiln_client *client;
    kiln_buffer *buffer;
    kiln_tensor a, w, out;
};

struct product product_create(kiln_client *client, enum kind kind);
kiln_status product_submit(const struct product *product, uint32_t flags, kiln_job *job);
void product_check(const struct product *product);

/* Runs and checks a product, to show that the connection is still served. */
void assert_served(kiln_client *client);

/* Queues seconds of work in small buffers, and returns once the daemon has taken it up. */
enum {
    LONG_JOBS = 150
};
void submit_long_jobs(kiln_client *client, enum kind output_kind);

/* Evicts the one connection of that process, and returns when it is gone. */
void evict_process(kiln_client *administrator, pid_t pid);

/* Runs `work` in a process of its own, which exits 0 if that returns. */
pid_t spawn(void (*work)(const struct kilnd *daemon, int index), const struct kilnd *daemon, int index);

#endif
