/* libkiln: run tensor operations on a kiln daemon.
 *
 * A connection and its buffers belong to one thread at a time, and to the process that connected: in a forked
 * child, calls on them fail. The library starts no thread and raises no signal. After a failure,
 * kiln_last_error names the cause. Structs that begin with struct_size grow at their end: zero them, then set
 * struct_size to their sizeof. A field that is newer than the library gets KILN_UNSUPPORTED unless it is 0.
 */
#ifndef KILN_H
#define KILN_H

#include <stddef.h>
#include <stdint.h>

#include "kiln_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_client kiln_client;
typedef struct kiln_buffer kiln_buffer;
typedef struct kiln_program kiln_program;

/* Jobs of a connection are numbered from 1, and run and complete in that order. */
typedef uint64_t kiln_job;

/* Errors and names */

/* The message of this thread's latest failed call, safe to print. Valid until its next failure. */
const char *kiln_last_error(void);
const char *kiln_status_name(kiln_status status);
const char *kiln_version(void);
const char *kiln_dtype_name(kiln_dtype dtype);
kiln_dtype kiln_dtype_from_name(const char *name); /* KILN_DTYPE_NONE when unknown */
int kiln_dtype_bits(kiln_dtype dtype);             /* 0 when unknown, and for a block dtype */
/* The fewest elements that fill whole bytes, and those bytes: 1 in 4 for f32, 2 in 1 for u4, 32 in 34 for
 * q8_0. Both are 0 when unknown. */
int kiln_dtype_block_elements(kiln_dtype dtype);
int kiln_dtype_block_bytes(kiln_dtype dtype);

/* Connections */

typedef struct kiln_connect_options {
    uint32_t struct_size;
    uint32_t timeout_ms; /* for the daemon's greeting and for queries; 0 means 5000 */
    /* NULL: $KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln if a daemon is there, else /run/kiln */
    const char *socket_dir;
    /* A name from the daemon's configuration that this user may claim. NULL: $KILN_TENANT, else the user. */
    const char *tenant;
    /* "interactive", "normal" or "batch". NULL: $KILN_CLASS, else normal or the tenant's highest if lower. */
    const char *service_class;
    uint64_t wait_ms; /* how long to keep trying while the daemon is absent, stopping or silent */
} kiln_connect_options;

/* `options` may be NULL. With no daemon, fails with KILN_NO_DAEMON once wait_ms has passed. A daemon that is
 * restarting itself answers when it is ready.
 *
 * KILN_DEVICE_ERROR, KILN_SHUTTING_DOWN or KILN_DISCONNECTED from any call means that the connection should
 * be given up, with its buffers and programs: disconnect, connect again with wait_ms, and make them anew. */
kiln_status kiln_connect(const kiln_connect_options *options, kiln_client **client);

/* Releases the connection, its buffers and its programs. Jobs that have not started are dropped. Accepts
 * NULL. */
void kiln_disconnect(kiln_client *client);

/* Asks about "health", "stats", "metrics", "device", "ops", "tenant", "tenants", "weights", "copies" or
 * "shapes". The caller frees the JSON text with free(). */
kiln_status kiln_query(kiln_client *client, const char *topic, char **json);

/* Says which table rows would serve a call, given as in "linear x=8x4096@bf16 w=6144x4096@bf16". JSON as
 * above. */
kiln_status kiln_explain(kiln_client *client, const char *cell, char **json);

/* Has the daemon read its settings and tables again. Only for its own user and root. `json` may be NULL. */
kiln_status kiln_reload(kiln_client *client, char **json);

/* Sends a request of docs/protocol.md that names no buffer or program, such as "evict", and waits for its
 * result. Most are only for the daemon's own user and root. `json` is as above, and may be NULL. */
kiln_status kiln_administer(kiln_client *client, const char *request, const kiln_param *fields,
                            size_t field_count, char **json);

/* Buffers */

/* Zeroed memory that this process and the daemon both map. Leave it alone while a job uses it. */
kiln_status kiln_shared_create(kiln_client *client, size_t size, kiln_buffer **buffer);

/* Zeroed memory on the device, private to this connection. */
kiln_status kiln_device_create(kiln_client *client, size_t size, kiln_buffer **buffer);

/* An immutable copy of `data` on the device. Kernels fetch weights early, so prefer it for constants. */
kiln_status kiln_weights_create(kiln_client *client, const void *data, size_t size, kiln_buffer **buffer);

/* `size` bytes at `file_offset` of a file or memfd, which go to `offset` in the weights. */
typedef struct kiln_extent {
    int fd;
    uint64_t file_offset, offset, size;
} kiln_extent;

typedef struct kiln_upload {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t size;              /* of the weights: what no extent covers is zero */
    const kiln_extent *extents; /* in rising order of offset */
    size_t extent_count;
    /* May be NULL. Called on the caller's thread; any result but 0 ends the upload with KILN_CANCELLED. */
    int (*progress)(void *context, uint64_t done, uint64_t total);
    void *context;
} kiln_upload;

/* Weights that the daemon reads from files itself. As with kiln_weights_create, equal bytes are stored once.
 */
kiln_status kiln_weights_upload(kiln_client *client, const kiln_upload *upload, kiln_buffer **buffer);

/* Names weights for this tenant, and for its sharing group if `group` names that. A name that exists moves to
 * these weights. It lasts while they are in use or cached. */
kiln_status kiln_weights_publish(kiln_buffer *buffer, const char *name, const char *group);

/* Looks among the tenant's own names, then the preloaded ones, then its group's. Else KILN_NOT_FOUND. */
kiln_status kiln_weights_attach(kiln_client *client, const char *name, kiln_buffer **buffer);

/* Jobs already submitted keep the memory until they end. Accepts NULL. */
kiln_status kiln_buffer_release(kiln_buffer *buffer);

uint64_t kiln_buffer_id(const kiln_buffer *buffer);
size_t kiln_buffer_size(const kiln_buffer *buffer);
void *kiln_buffer_data(const kiln_buffer *buffer); /* NULL unless it is shared */

/* Copy to or from a buffer of any kind, after the jobs already submitted. Both return when the copy is done.
 */
kiln_status kiln_buffer_write(kiln_buffer *buffer, size_t offset, const void *data, size_t size);
kiln_status kiln_buffer_read(kiln_buffer *buffer, size_t offset, void *data, size_t size);

/* Row-major views without gaps, `offset` bytes into the buffer. */
kiln_tensor kiln_dense(const kiln_buffer *buffer, size_t offset, kiln_dtype dtype, uint32_t rank,
                       const int64_t *shape);
kiln_tensor kiln_matrix(const kiln_buffer *buffer, size_t offset, kiln_dtype dtype, int64_t rows,
                        int64_t cols);

/* Jobs */

typedef struct kiln_operand {
    const char *name;
    const kiln_tensor *tensor; /* NULL leaves the operand out */
} kiln_operand;

enum {
    /* Run only if the job before this one succeeded; otherwise complete with KILN_CANCELLED. */
    KILN_CHAIN = 1
};

typedef struct kiln_request {
    uint32_t struct_size;
    uint32_t flags;
    const char *op;
    const kiln_operand *operands; /* inputs and outputs, in any order */
    size_t operand_count;
    const kiln_param *params;
    size_t param_count;
    /* If not 0, the job ends with KILN_DEADLINE_EXCEEDED unless it completes this soon after submission. */
    uint64_t deadline_us;
} kiln_request;

/* Queues a job, waiting only while the queue is full. The daemon's verdict on it comes with its completion.
 * `job` may be NULL. */
kiln_status kiln_submit(kiln_client *client, const kiln_request *request, kiln_job *job);

/* Returns the job's status, or KILN_TIMEOUT. A negative timeout waits for as long as the daemon lives. */
kiln_status kiln_wait(kiln_client *client, kiln_job job, int timeout_ms);

/* Waits for every submitted job. Returns the first failure that no call has reported yet. */
kiln_status kiln_finish(kiln_client *client);

/* Asks that a job end with KILN_CANCELLED, and returns at once. It may still complete. If it had started, its
 * outputs may be partly written. */
kiln_status kiln_cancel(kiln_client *client, kiln_job job);

/* kiln_submit, then kiln_wait. */
kiln_status kiln_run(kiln_client *client, const kiln_request *request);

/* For event loops. Sets *job to the latest completed job, or 0; kiln_wait then returns at once for it and for
 * earlier ones. After this call the descriptor becomes readable when a later job completes, or is about
 * to, or the daemon goes: call it again then. */
kiln_status kiln_poll(kiln_client *client, kiln_job *job);
int kiln_poll_fd(const kiln_client *client);

/* Gives the dense view (buffer 0, offset 0) that the output called `name` needs. Only the dtypes and shapes
 * of the request's inputs matter, and an operand that is updated in place counts as one. They may have
 * KILN_ROWS, and then so may the output. */
kiln_status kiln_infer(kiln_client *client, const kiln_request *request, const char *name,
                       kiln_tensor *output);

/* Programs: lists of ops that are checked once and then run as one job. */

typedef struct kiln_program_options {
    uint32_t struct_size;
    uint32_t flags;
    int64_t max_rows; /* the most that KILN_ROWS may stand for; 0 means 1 */
} kiln_program_options;

/* Starts a recording. `options` may be NULL. */
kiln_status kiln_program_create(kiln_client *client, const kiln_program_options *options,
                                kiln_program **program);

/* A dense intermediate, whose first size may be KILN_ROWS. It starts each run as zeros, and only this
 * program's ops can name it, through this view or any other of tensor->buffer. */
kiln_status kiln_program_temporary(kiln_program *program, kiln_dtype dtype, uint32_t rank,
                                   const int64_t *shape, kiln_tensor *tensor);

/* Records an op. The request's flags and deadline must be 0. */
kiln_status kiln_program_add(kiln_program *program, const kiln_request *request);

/* Ends the recording, and has the daemon check it. The program keeps its buffers' memory until released. */
kiln_status kiln_program_finish(kiln_program *program);

/* Says what became of a finished program: its ops after fusion, the size of its temporaries, and whether its
 * runs can merge. The caller frees the JSON text with free(). */
kiln_status kiln_program_describe(kiln_program *program, char **json);

typedef struct kiln_run_options {
    uint32_t struct_size;
    uint32_t flags;       /* as in kiln_request */
    uint64_t deadline_us; /* likewise */
} kiln_run_options;

/* Queues a run of 0 to max_rows rows. `options` may be NULL. With a NULL `job` it waits for the status. */
kiln_status kiln_program_run(kiln_program *program, int64_t rows, const kiln_run_options *options,
                             kiln_job *job);

/* Runs already submitted still complete. Accepts NULL. */
kiln_status kiln_program_release(kiln_program *program);

/* Typed helpers over kiln_submit. With a NULL `job` they wait, and return the job's status. */

typedef struct kiln_gemm_options {
    uint32_t struct_size;
    uint32_t flags;
    const kiln_tensor *bias;
    const kiln_tensor *c;
    double alpha;
    double beta;
    const char *trans_a; /* "n", "t" or "c"; NULL means "n" */
    const char *trans_b;
    const char *act;     /* NULL means none */
    const char *variant; /* NULL lets the table choose */
    uint32_t split_k;
    uint32_t skip_reduce;
    double alpha_imaginary; /* for c64 and c128 */
    double beta_imaginary;
} kiln_gemm_options;

/* Start from this: a zeroed alpha would scale the product to nothing. */
#define KILN_GEMM_OPTIONS_INIT                                                                               \
    { sizeof(kiln_gemm_options), 0, NULL, NULL, 1.0, 0.0, NULL, NULL, NULL, NULL, 0, 0, 0.0, 0.0 }

/* out = act(alpha * a * b + beta * c + bias). `options` may be NULL. */
kiln_status kiln_gemm(kiln_client *client, const kiln_tensor *a, const kiln_tensor *b, const kiln_tensor *out,
                      const kiln_gemm_options *options, kiln_job *job);

/* out = act(x * transpose(w) + bias). `bias` and `act` may be NULL. */
kiln_status kiln_linear(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                        const kiln_tensor *bias, const char *act, const kiln_tensor *out, kiln_job *job);

#ifdef __cplusplus
}
#endif

#endif
