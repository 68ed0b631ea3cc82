#include "server/dispatch/lane.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "protocol/bounds.h"
#include "protocol/transport.h"
#include "server/dispatch/books.h"
#include "server/dispatch/solo.h"
#include "server/dispatch/verdict.h"
#include "server/log.h"

static bool open_rings(struct lane *lane, int client_fds[2], struct error *error) {
    void *segment;
    int bell[2];
    if (!memfd_make("kiln-rings", sizeof *lane->segment, &client_fds[0], error) ||
        !memfd_map(client_fds[0], sizeof *lane->segment, &segment, error))
        return false;
    lane->segment = segment;
    lane->segment->opened_ns = clock_ns();
    rings_attach(lane->segment, &lane->submissions, &lane->completions);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bell) != 0)
        return fail_errno(error, "cannot create a socket pair");
    lane->bell_fd = bell[0];
    client_fds[1] = bell[1];
    return true;
}

bool lane_create(struct resources *resources, int tenant_fd, struct lane **lane, int client_fds[2],
                 struct error *error) {
    struct lane *created = calloc(1, sizeof *created);
    if (!created)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a connection");
    workspace_init(&created->workspace, resources);
    STAILQ_INIT(&created->releases);
    created->tenant_fd = tenant_fd;
    created->bell_fd = -1;
    created->next_deadline = NO_DEADLINE;
    created->drain_mark = UINT64_MAX;
    if (!open_rings(created, client_fds, error)) {
        lane_destroy(created);
        return false;
    }
    *lane = created;
    return true;
}

void lane_destroy(struct lane *lane) {
    for (int i = 0; i < LANE_JOBS; i++)
        recipe_drop(lane->jobs[i].recipe);
    workspace_clear(&lane->workspace);
    memfd_unmap(lane->segment, sizeof *lane->segment);
    close_fd(&lane->bell_fd);
    free(lane);
}

void lane_say_farewell(struct lane *lane, const struct error *reason) {
    if (atomic_flag_test_and_set(&lane->said_farewell))
        return;
    memcpy(lane->segment->farewell, reason->message, strlen(reason->message) + 1);
    lane->segment->farewell_status = reason->status;
}

void lane_abort(struct lane *lane, const struct error *reason) {
    lane_say_farewell(lane, reason);
    lane->ended = true;
    shutdown(lane->tenant_fd, SHUT_RDWR);
}

static void log_corruption(const struct lane *lane, const struct error *reason) {
    struct log_ration *ration = &lane->workspace.resources->corrupt_rings;
    if (!log_ration_allows(ration, clock_ns()))
        return;
    if (ration->withheld)
        log_line("%" PRIu64 " more connections were closed for corrupt rings", ration->withheld);
    ration->withheld = 0;
    log_line("closing a connection of %s: %s", lane->tenant->name, reason->message);
}

static void abort_corrupt(struct lane *lane, const char *ring) {
    struct error reason;
    error_set(&reason, KILN_BAD_MESSAGE,
              "the %s ring is corrupt after job %" PRIu64
              ": a position is out of range, or an entry is cut short or over %d bytes",
              ring, lane->admitted, LIMIT_JOB_BYTES);
    log_corruption(lane, &reason);
    lane_abort(lane, &reason);
}

static void apply_releases(struct lane *lane) {
    for (struct buffer *buffer;
         (buffer = STAILQ_FIRST(&lane->releases)) && buffer->last_job <= lane->admitted - lane->planning;) {
        STAILQ_REMOVE_HEAD(&lane->releases, release_link);
        workspace_forget(&lane->workspace, buffer);
    }
    if (!lane->planning) /* its recipe would enter the cache after the program had left it */
        workspace_forget_programs(&lane->workspace, lane->admitted);
}

void lane_release(struct lane *lane, struct buffer *buffer, uint64_t last_job) {
    if (buffer) {
        buffer->last_job = last_job;
        STAILQ_INSERT_TAIL(&lane->releases, buffer, release_link);
    }
    apply_releases(lane);
}

/* One slot is kept for the job before the oldest, whose status a chain needs. */
static bool has_free_slot(const struct lane *lane) {
    return lane->admitted - lane->reported < LANE_JOBS - 1;
}

static bool enter_queue(struct lane *lane, struct job *job) {
    struct tenant *tenant = lane->tenant;
    if (tenant->queued_jobs >= tenant->queue_depth)
        return fail(&job->error, KILN_QUOTA_EXCEEDED,
                    "tenant %s already has %" PRIu64 " jobs queued, which is its queue_depth", tenant->name,
                    tenant->queue_depth);
    stats_count(&tenant->queued_jobs);
    job->counted = true;
    return true;
}

static void leave_queue(struct lane *lane, struct job *job) {
    stats_add(&lane->tenant->queued_jobs, -(uint64_t)job->counted);
    job->counted = false;
}

/* The deadline is taken off the body, which is the plan cache's key. */
static bool take_deadline(struct job *job, struct entry_header *header, const char **body) {
    if (!(header->flags & ENTRY_DEADLINE))
        return true;
    if (header->size < sizeof job->deadline)
        return fail(&job->error, KILN_BAD_MESSAGE, "a ring entry of %u bytes cannot hold its deadline",
                    header->size);
    memcpy(&job->deadline, *body, sizeof job->deadline);
    *body += sizeof job->deadline;
    header->size -= sizeof job->deadline;
    return true;
}

static bool prepare(struct lane *lane, struct job *job, struct entry_header header, const char *body,
                    bool late) {
    if (late)
        return fail(&job->error, KILN_SHUTTING_DOWN, "the daemon is shutting down and takes no new job");
    if ((header.kind != ENTRY_JOB && header.kind != ENTRY_RUN) ||
        header.flags & ~(ENTRY_CHAIN | ENTRY_DEADLINE))
        return fail(&job->error, KILN_UNSUPPORTED,
                    "kiln " KILN_VERSION " knows no ring entry of kind %u with flags 0x%x", header.kind,
                    header.flags);
    if (!take_deadline(job, &header, &body))
        return false;
    job_judge(lane, job, job->deadline == NO_DEADLINE ? 0 : clock_ns());
    job_accept_verdict(job);
    if (job->error.status != KILN_OK || !enter_queue(lane, job))
        return false;
    if (header.kind == ENTRY_RUN)
        return solo_prepare(&lane->workspace, body, header.size, job->number, &job->recipe, &job->error);
    return workspace_prepare(&lane->workspace, body, header.size, &job->recipe, &job->error);
}

static struct job *open_job(struct lane *lane, struct entry_header header) {
    struct job *job = job_numbered(lane, ++lane->admitted);
    job->number = lane->admitted;
    job->next_step = 0;
    job->stopped_step = NO_STEP;
    job->chained = header.flags & ENTRY_CHAIN;
    job->goes_solo = job->errand_ended = false;
    job->deadline = NO_DEADLINE;
    job->times = (struct job_times){.admitted = lane->now};
    job->pass = 0;
    job->verdict = job->error.status = KILN_OK;
    return job;
}

/* `succeeded` is the result of a piece of the latest job's preparation. */
static void note_planning(struct lane *lane, struct job *job, bool succeeded) {
    if (succeeded)
        job->error.status = KILN_OK;
    lane->planning = succeeded && job->recipe->planning;
    apply_releases(lane);
}

/* False while it can only wait. */
static bool continue_planning(struct lane *lane) {
    struct workspace *workspace = &lane->workspace;
    struct job *job = job_numbered(lane, lane->admitted);
    job_accept_verdict(job);
    if (job->error.status != KILN_OK)
        note_planning(lane, job, false);
    else if (job->recipe->awaits_blas && engine_is_loading(workspace->resources->engine))
        return false;
    else if (job->recipe->program)
        note_planning(lane, job, solo_continue(workspace, job->recipe, &job->error));
    else
        note_planning(lane, job, workspace_continue(workspace, &job->recipe, &job->error));
    return true;
}

/* Checking a new request can take a millisecond, so after one the other lanes are served. */
bool lane_admit(struct lane *lane) {
    const struct stats *stats = &lane->workspace.resources->stats;
    uint64_t before = lane->admitted, misses = stats->plan_cache_misses;
    if (lane->planning && !lane->ended)
        return continue_planning(lane);
    while (!lane->ended && !lane->planning && has_free_slot(lane) && stats->plan_cache_misses == misses) {
        struct entry_header header;
        char body[sizeof(int64_t) + LIMIT_JOB_BYTES];
        bool late = lane->submissions.position >= lane->drain_mark;
        enum ring_result result = ring_read(&lane->submissions, &header, body, sizeof body);
        if (result == RING_DONE && header.size > LIMIT_JOB_BYTES && !(header.flags & ENTRY_DEADLINE))
            result = RING_CORRUPT;
        if (result == RING_CORRUPT)
            abort_corrupt(lane, "submission");
        if (result != RING_DONE)
            break;
        (void)atomic_load_explicit(&lane->replied, memory_order_acquire);
        struct job *job = open_job(lane, header);
        note_planning(lane, job, prepare(lane, job, header, body, late));
    }
    return lane->admitted != before;
}

/* A staged job copies host memory and scratch outside the queue's order, so it flies alone. */
static bool must_wait(const struct lane *lane, const struct job *job) {
    return job->verdict != KILN_OK ||
           (lane->flights > job->flights && (job->recipe->staging || lane->flying_alone));
}

/* A job with a deadline can still fail after it has run. */
static bool is_in_doubt(const struct lane *lane, const struct job *job) {
    return job->number > lane->completed && job->deadline != NO_DEADLINE;
}

static bool has_steps_left(const struct job *job) {
    return job->error.status == KILN_OK && job->next_step < job->recipe->step_count;
}

static bool drop_errand(struct lane *lane) {
    if (lane->errand && errand_abandon(lane->errand))
        lane->errand = NULL;
    return !lane->errand;
}

/* Moves the host step of a job along, if it stands there. It starts once the launches before it have run. */
static bool waits_for_host(struct lane *lane, struct job *job) {
    struct resources *resources = lane->workspace.resources;
    const struct host_step *step = job->recipe->plan.host_step;
    if (job->errand_ended || job->next_step != job->recipe->upload_count + step->launch)
        return false;
    if (job->flights > 0)
        return true;
    if (job->verdict != KILN_OK)
        return !drop_errand(lane);
    if (!lane->errand)
        return errand_start(&resources->errands, resources->store.device, lane->tenant, step, &lane->errand,
                            &job->error);
    if (!errand_collect(lane->errand, &job->error))
        return true;
    if (job->error.status != KILN_OK)
        error_prefix(&job->error, "%s", job->recipe->op->name);
    lane->errand = NULL;
    job->errand_ended = true;
    return false;
}

struct job *lane_next_job(struct lane *lane) {
    for (; !lane->ended && lane->issued < lane->admitted - lane->planning; lane->issued++) {
        struct job *job = job_numbered(lane, lane->issued + 1);
        kiln_status before = job_numbered(lane, lane->issued)->error.status;
        if (job->chained && is_in_doubt(lane, job_numbered(lane, lane->issued)))
            return NULL;
        if (job->chained && before != KILN_OK)
            error_set(&job->error, KILN_CANCELLED,
                      "job %" PRIu64 " was chained to job %" PRIu64 ", which ended with %s", job->number,
                      lane->issued, status_name(before));
        if (has_steps_left(job) && job->recipe->plan.host_step && waits_for_host(lane, job))
            return NULL;
        if (job->flights == 0 && has_steps_left(job))
            job_accept_verdict(job);
        if (has_steps_left(job))
            return must_wait(lane, job) ? NULL : job;
    }
    return NULL;
}

void lane_flight_issued(struct lane *lane, struct job *job, size_t end, bool alone) {
    job->next_step = end;
    job->flights++;
    lane->flights++;
    lane->flying_alone = alone;
}

void lane_flight_done(struct lane *lane, struct job *job) {
    job->flights--;
    lane->flights--;
}

void lane_flight_withdrawn(struct lane *lane, struct job *job, size_t first) {
    lane_flight_done(lane, job);
    if (job->next_step > first)
        job->next_step = first;
    if (lane->issued >= job->number)
        lane->issued = job->number - 1;
}

static void settle(struct lane *lane, struct job *job) {
    if (job->verdict == KILN_DEADLINE_EXCEEDED)
        job_accept_verdict(job);
    leave_queue(lane, job);
    books_enter_job(lane, job);
    if (job->error.status == KILN_DEVICE_ERROR)
        lane->workspace.resources->device_suspect = true;
    recipe_drop(job->recipe);
    job->recipe = NULL;
    atomic_store_explicit(&lane->completed, job->number, memory_order_release);
}

static bool report(struct lane *lane, const struct job *job) {
    struct completion completion;
    completion.job = job->number;
    completion.status = job->error.status;
    completion.message_size = job->error.status == KILN_OK ? 0 : (uint32_t)strlen(job->error.message);
    memcpy(completion.message, job->error.message, completion.message_size);
    struct entry_header header = {offsetof(struct completion, message) + completion.message_size,
                                  ENTRY_COMPLETION, 0};
    enum ring_result result = ring_write(&lane->completions, header, &completion);
    if (result == RING_CORRUPT && !lane->ended)
        abort_corrupt(lane, "completion");
    return result == RING_DONE;
}

bool lane_complete(struct lane *lane) {
    uint64_t completed = lane->completed, reported = lane->reported;
    for (uint64_t next = completed + 1; next <= lane->issued && job_numbered(lane, next)->flights == 0;
         next++)
        settle(lane, job_numbered(lane, next));
    while (lane->reported < lane->completed && report(lane, job_numbered(lane, lane->reported + 1)))
        lane->reported++;
    if (lane->reported != reported && ring_must_wake_reader(&lane->completions))
        bell_ring(lane->bell_fd);
    bool hurried = lane->hurried;
    lane->hurried = false;
    return hurried || lane->completed != completed || lane->reported != reported;
}

void lane_hurry(struct lane *lane) {
    if (lane->next_deadline == NO_DEADLINE)
        lane->hurried = lane_complete(lane);
}

bool lane_is_at_rest(struct lane *lane) {
    return lane->flights == 0 && drop_errand(lane);
}

bool lane_may_sleep(struct lane *lane) {
    if (lane->ended)
        return !lane->leaving && lane_is_at_rest(lane);
    return lane->completed == lane->admitted &&
           (lane->reported == lane->completed || ring_writer_may_sleep(&lane->completions)) &&
           (!has_free_slot(lane) || ring_reader_may_sleep(&lane->submissions));
}

void lane_abandon_jobs(struct lane *lane) {
    for (uint64_t number = lane->completed + 1; number <= lane->admitted; number++) {
        leave_queue(lane, job_numbered(lane, number));
        books_abandon_job(lane, job_numbered(lane, number));
    }
}

void lane_drain(struct lane *lane) {
    lane->drain_mark = lane->submissions.state->written;
}

bool lane_drained(const struct lane *lane) {
    return lane->ended ||
           (lane->reported == lane->admitted && lane->submissions.position >= lane->drain_mark);
}
