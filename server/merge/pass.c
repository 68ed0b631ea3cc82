/* The launches of a pass, and its end. */
#include "server/merge/pass_state.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "server/dispatch/workspace.h"
#include "server/merge/pool.h"

enum {
    CUES_IN_SEGMENT = 32, /* they are launched one by one, which holds up the dispatcher */
    CREW_BYTES = 1 << 20  /* fewer are copied before another thread could wake */
};

static void add_cues(struct pass *pass, const struct plan *plan, size_t first, size_t end, int member,
                     size_t op) {
    for (size_t i = first; i < end; i++)
        pass->cues[pass->cue_count++] = (struct cue){plan->launches[i], member, (int32_t)op};
}

static void list_cues(struct pass *pass) {
    const struct stage *stage = pass->stage;
    const struct form *form = &stage->blueprint->form;
    size_t listed = 0;
    for (size_t op = 0; op < form->program.op_count; op++) {
        if (form->ways[op] != WAY_BY_MEMBER)
            continue;
        add_cues(pass, &stage->plan, listed, stage->op_ends[op], -1, 0);
        listed = stage->op_ends[op];
        for (int i = 0; i < pass->member_count; i++) {
            const struct script *script = pass->members[i].script;
            add_cues(pass, &script->plan, op ? script->op_ends[op - 1] : 0, script->op_ends[op], i, op);
        }
    }
    add_cues(pass, &stage->plan, listed, stage->plan.launch_count, -1, 0);
}

static struct pass *make_room(struct stage *stage, size_t cues) {
    if (stage->pass && stage->pass->cue_capacity >= cues)
        return stage->pass;
    free(stage->pass);
    stage->pass = malloc(sizeof *stage->pass + cues * sizeof *stage->pass->cues);
    if (stage->pass)
        stage->pass->cue_capacity = cues;
    return stage->pass;
}

static void count_pass(struct stats *stats, int members) {
    int size_class = 0;
    while (1 << size_class < members)
        size_class++;
    stats_count(&stats->passes);
    stats_count(&stats->pass_sizes[size_class]);
    for (int i = 0; members > 1 && i < members; i++)
        stats_count(&stats->merged_runs);
}

struct pass *pass_assemble(struct stage *stage, const struct member *members, int count,
                           struct error *error) {
    struct op_cost cost = stage->cost;
    size_t cues = members->script ? stage->plan.launch_count : 0;
    for (int i = 0; cues && i < count; i++) {
        cues += members[i].script->plan.launch_count;
        cost.flops += members[i].script->cost.flops;
        cost.bytes += members[i].script->cost.bytes;
    }
    struct pass *pass = make_room(stage, cues);
    if (!pass) {
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory for a pass");
        return NULL;
    }
    pass->stage = stage;
    pass->member_count = count;
    pass->cost = cost;
    pass->cue_count = 0;
    memcpy(pass->members, members, (size_t)count * sizeof *members);
    if (cues)
        list_cues(pass);
    count_pass(&stage->merger->resources->stats, count);
    return pass;
}

size_t pass_launch_count(const struct pass *pass) {
    return pass->cue_count ? pass->cue_count : pass->stage->plan.launch_count;
}

size_t pass_segment_end(const struct pass *pass, size_t index) {
    if (!pass->cue_count)
        return plan_segment_end(&pass->stage->plan, index);
    return (size_t)smaller(round_up((int64_t)index + 1, CUES_IN_SEGMENT), (int64_t)pass->cue_count);
}

bool pass_launch_segment(struct pass *pass, size_t first, struct queue *queue, bool resume,
                         uint64_t *last_ticket, struct error *error) {
    uint64_t cursors = pass->stage->arena->address;
    if (!pass->cue_count)
        return plan_launch_segment(&pass->stage->plan, first, queue, cursors, resume, last_ticket, error);
    for (size_t i = first, end = pass_segment_end(pass, first); i < end; i++)
        if (!queue->ops->launch(queue, pass->cues[i].launch, cursors, resume && i == first, last_ticket,
                                error))
            return false;
    return true;
}

const struct tally *pass_tally(const struct pass *pass) {
    return &pass->stage->tally;
}

struct op_cost pass_segment_cost(const struct pass *pass, size_t first) {
    double share = (double)(pass_segment_end(pass, first) - first) / (double)pass_launch_count(pass);
    return (struct op_cost){pass->cost.flops * share, pass->cost.bytes * share};
}

/* The member's rows now hold other tenants' old bytes, which must reach neither its cache nor its outputs. */
static void withdraw(struct pass *pass, size_t index) {
    int member = pass->cues[index].member;
    size_t kept = index + 1;
    pass->members[member].faulted = true;
    member_list_withdrawal(pass->stage, &pass->members[member]);
    members_list_scatter(pass->stage, pass->members, pass->member_count);
    pass->cues[index] = pass->cues[0];
    for (size_t i = index + 1; i < pass->cue_count; i++)
        if (pass->cues[i].member != member)
            pass->cues[kept++] = pass->cues[i];
    pass->cue_count = kept;
}

/* The host has bounded every index that a common launch follows, so a fault in one is no member's own. */
bool pass_fault(struct pass *pass, size_t index, const struct index_fault *fault) {
    const struct cue *cue = pass->cue_count && pass->cues[index].member >= 0 ? &pass->cues[index] : NULL;
    bool wanted = false;
    for (int i = 0; i < pass->member_count; i++) {
        struct member *member = &pass->members[i];
        if (member->error->status != KILN_OK)
            continue;
        if (!cue) {
            error_set(member->error, KILN_SYSTEM_ERROR,
                      "a merged launch met an index that the daemon had not bounded");
        } else if (cue->member == i) {
            index_fault_explain(fault, member->error);
            role_blame(member->role, (size_t)cue->op, member->error);
        } else {
            wanted = true;
        }
    }
    if (wanted)
        withdraw(pass, index);
    return wanted;
}

static void unpack(void *context, int index) {
    const struct pass *pass = context;
    const struct member *member = &pass->members[index];
    if (member->error->status == KILN_OK && !member->faulted)
        member_unpack(pass->stage, member);
}

static uint64_t bytes_to_unpack(const struct pass *pass) {
    uint64_t bytes = 0;
    for (const struct member *member = pass->members; member < pass->members + pass->member_count; member++) {
        const struct binding *binding = &member->role->binding;
        for (const struct transfer *port = binding->ports; port < binding->ports + binding->port_count;
             port++)
            bytes += port->is_output && !port->device ? port->size * (uint64_t)member->rows : 0;
    }
    return bytes;
}

void pass_end(struct pass *pass, bool completed) {
    if (completed && pass->member_count > 2 && bytes_to_unpack(pass) >= CREW_BYTES)
        crew_run(&pass->stage->merger->crew, pass->member_count, unpack, pass);
    else
        for (int i = 0; completed && i < pass->member_count; i++)
            unpack(pass, i);
    pool_return(pass->stage);
}
