/* Control requests: decoding, routing and replying. The control thread only. */
#ifndef KILN_SERVER_CONTROL_REQUEST_H
#define KILN_SERVER_CONTROL_REQUEST_H

#include <uv.h>

#include "protocol/message.h"
#include "protocol/writer.h"
#include "server/control/endpoint.h"
#include "server/programs/loaded.h"

struct daemon;

/* What it points to is released when it is answered. */
struct request {
    struct daemon *daemon;
    struct connection *connection; /* NULL on the public endpoint, where requests are answered at once */
    struct exchange *exchange;
    msgpack_unpacked message;
    uint64_t after; /* the connection's count of submitted jobs */
    int memfd;      /* that came with it, or -1 */
    struct writer writer;
    struct error error;

    /* For requests about buffers, which take several steps */
    struct buffer *buffer;
    enum buffer_kind kind;
    uint64_t offset, size;
    const void *inline_in;
    void *inline_out;
    bool writing, succeeded;
    uv_work_t work;
    struct letter resume;

    /* For requests about programs */
    struct recording recording;
    uint64_t scratch_limit;
    struct loaded_program *program;

    SLIST_ENTRY(request) waiting; /* for a reload */
};

/* Handlers for the two kinds of endpoint. A private one's context is its connection. */
void request_serve_public(void *daemon, struct exchange *exchange, const void *data, size_t size);
void request_serve_private(void *context, struct exchange *exchange, const void *data, size_t size);

/* To succeed, write one map with the writer that request_result gives, then call request_succeed in the same
 * turn of the loop. request_fail sends request->error. Either may free the connection. */
struct writer *request_result(struct request *request);
void request_succeed(struct request *request);
void request_fail(struct request *request);

/* For requests of several steps. The second gives a letter that runs `step` when it is delivered. */
void request_run_on_pool(struct request *request, uv_work_cb work, uv_after_work_cb after);
struct letter *request_resume_with(struct request *request, void (*step)(void *request));
void request_succeed_plainly(void *request);

/* Each starts one kind of request. It fails with request->error set, or else sees to the reply. */
bool start_query(struct request *request);
bool start_infer(struct request *request);
bool start_create(struct request *request);
bool start_release(struct request *request);
bool start_write(struct request *request);
bool start_read(struct request *request);
bool start_load_program(struct request *request);
bool start_describe_program(struct request *request);
bool start_release_program(struct request *request);
bool start_upload(struct request *request);
bool start_publish(struct request *request);
bool start_attach(struct request *request);
bool start_explain(struct request *request);
bool start_shapes(struct request *request); /* a topic of start_query */
bool start_copies(struct request *request); /* likewise */
bool start_reload(struct request *request);
bool start_evict(struct request *request);
bool start_evict_weights(struct request *request);
bool start_trace(struct request *request);

/* Fails unless it came over a connection of root or the daemon's own user. `deed` completes "may". */
bool request_check_administrator(struct request *request, const char *deed);

/* Steps that the requests about buffers and weights share. The first four fail with request->error set. */
bool request_find_buffer(struct request *request);
bool request_read_range(struct request *request, uint64_t limit); /* finds the buffer too */
bool request_check_writable(struct request *request);
bool request_check_room(struct request *request);
void request_finish_create(struct request *request); /* replies, as `succeeded` says */

/* What remains of create and write for weights. They end as the start functions do. */
bool create_weights(struct request *request);
bool write_weights(struct request *request);

#endif
