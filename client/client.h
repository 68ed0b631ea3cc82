/* What libkiln's files share. Internal functions follow protocol/error.h and write to last_error(). */
#ifndef KILN_CLIENT_CLIENT_H
#define KILN_CLIENT_CLIENT_H

#include <sys/queue.h>

#include "client/include/kiln.h"
#include "client/outcomes.h"
#include "protocol/requester.h"
#include "protocol/ring.h"
#include "protocol/values.h"

struct kiln_buffer {
    LIST_ENTRY(kiln_buffer) link;
    kiln_client *client;
    uint64_t id;
    size_t size;
    void *data; /* NULL unless it is shared */
    bool is_weights;
};

struct kiln_program {
    LIST_ENTRY(kiln_program) link;
    kiln_client *client;
    uint64_t id; /* 0 until the daemon has accepted the recording */
    int64_t max_rows;
    uint64_t first_temporary;
    size_t op_count, temporary_count;
    char *recording;
    size_t size, capacity;
};

struct kiln_client {
    unsigned fork_count; /* of the process that connected */
    uint32_t timeout_ms;
    int64_t spin_ns;
    int64_t clock_offset; /* from this process's clock to the daemon's */
    int tenant_fd, bell_fd;
    struct requester control;
    uint64_t descriptors_sent;
    struct ring_segment *segment;
    struct ring submissions, completions;
    kiln_job submitted, completed, last_cancelled;
    struct error end; /* why the connection is over; KILN_OK until then */
    LIST_HEAD(, kiln_buffer) buffers;
    LIST_HEAD(, kiln_program) programs;
    char message[LIMIT_REPLY_BYTES]; /* the request being written, then its reply */
    struct outcomes outcomes;
};

/* This thread's. */
struct error *last_error(void);

static inline kiln_status status_of(bool succeeded) {
    return succeeded ? KILN_OK : last_error()->status;
}

/* Fails with KILN_INVALID_ARGUMENT when the pointer is NULL. */
#define given(pointer) ((pointer) || fail(last_error(), KILN_INVALID_ARGUMENT, "%s is NULL", #pointer))

/* Checks a caller's struct that begins with struct_size. One from a later header passes while the fields that
 * this library lacks are zero. */
bool check_struct(const void *start, size_t known_size, const char *type);
/* The same for a struct that has grown from `first_size`. Copies it over `known`, which holds the defaults.
 */
bool read_struct(const void *start, void *known, size_t first_size, size_t known_size, const char *type);

/* Whether the connection is this process's own, and whether it is also still open. */
bool client_owned(const kiln_client *client);
bool client_usable(const kiln_client *client);

/* Ends the connection, if it is still open, with the daemon's farewell or KILN_DISCONNECTED. Always fails. */
bool client_lost(kiln_client *client);

/* Queues a ring entry. `flags` are a request's, already checked. The body may lie in client->message. */
bool client_submit(kiln_client *client, enum entry_kind kind, uint32_t flags, uint64_t deadline_us,
                   const void *body, size_t size, kiln_job *job);

/* Waits until `job` has completed, whatever its status. */
bool client_await(kiln_client *client, kiln_job job, int64_t deadline);

/* Writes a job's map. */
bool put_request(struct writer *writer, const char *key, const kiln_request *request);

/* Of a request that put_request has accepted, which may come from an older header. */
uint64_t request_deadline_us(const kiln_request *request);

/* Makes a handle, for the caller to register with the daemon. buffer_settle takes it back if that failed. */
bool buffer_begin(kiln_client *client, size_t size, kiln_buffer **buffer);
bool buffer_settle(bool registered, kiln_buffer **buffer);

/* Weights that are still to be written. */
bool buffer_create_weights(kiln_client *client, size_t size, kiln_buffer **buffer);

/* Unmaps and frees, without a word to the daemon. */
void buffer_forget(kiln_buffer *buffer);
void program_forget(kiln_program *program);

/* Writes or reads the first `size` bytes of a memfd. */
bool copy_through_memfd(int memfd, bool writing, char *data, size_t size);

/* Fills a buffer that is not shared, without waiting for jobs. */
bool buffer_upload(kiln_buffer *buffer, size_t offset, const void *data, size_t size);

/* One control request. Start it, put `field_count` fields, then make the call. */
struct control {
    kiln_client *client;
    struct writer writer;
    int64_t deadline; /* none, unless it is set after control_start */
    msgpack_unpacked reply;
    const msgpack_object *result; /* from a successful control_call until control_end */
};

void control_start(struct control *control, kiln_client *client, const char *request, size_t field_count);

/* Sends the memfd ahead and puts the field that names it. */
bool control_put_memfd(struct control *control, int fd);
bool control_call(struct control *control);
void control_end(struct control *control);

/* control_call and control_end, for a request with no result. */
bool control_run(struct control *control);

/* control_call and control_end, giving the result as JSON text that the caller frees. */
bool control_call_for_json(struct control *control, char **json);

#endif
