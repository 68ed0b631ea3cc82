#include "client/cli/timeline.h"

#include <string.h>

#include "client/cli/daemon.h"

/* Tracks are the threads of one process. A connection's number follows from its id, which starts at 1. */
enum {
    PROCESS = 1,
    DEVICE_TRACK = 1
};

struct key {
    char text[24];
};

static json_int_t integer(const json_t *event, const char *name) {
    return json_integer_value(json_object_get(event, name));
}

static struct key key_of(const json_t *event, const char *name) {
    struct key key;
    snprintf(key.text, sizeof key.text, "%" JSON_INTEGER_FORMAT, integer(event, name));
    return key;
}

static json_int_t track_of(const json_t *event) {
    return DEVICE_TRACK + integer(event, "connection");
}

static json_int_t later(json_int_t a, json_int_t b) {
    return a > b ? a : b;
}

static double microseconds(json_int_t ns) {
    return (double)ns / 1000;
}

/* These three take the references to their JSON values. */

static void emit(struct timeline *timeline, json_t *entry) {
    if (!entry)
        return;
    fputs(timeline->written++ ? ",\n" : "", timeline->out);
    json_dumpf(entry, timeline->out, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(entry);
}

static void emit_instant(struct timeline *timeline, json_int_t track, const char *name, json_int_t at,
                         json_t *args) {
    emit(timeline, json_pack("{ss ss ss si sI sf so*}", "ph", "i", "s", "t", "name", name, "pid", PROCESS,
                             "tid", track, "ts", microseconds(later(at, 0)), "args", args));
}

/* It ends a nanosecond early, so that no reader's rounding makes it overlap the next. */
static void emit_slice(struct timeline *timeline, json_int_t track, const char *name, json_int_t began,
                       json_int_t ended, json_t *args) {
    began = later(began, 0);
    emit(timeline,
         json_pack("{ss ss si sI sf sf so*}", "ph", "X", "name", name, "pid", PROCESS, "tid", track, "ts",
                   microseconds(began), "dur", microseconds(later(ended - began - 1, 0)), "args", args));
}

static void emit_name(struct timeline *timeline, const char *what, json_int_t track, const char *name) {
    emit(timeline, json_pack("{ss ss si sI s{ss}}", "ph", "M", "name", what, "pid", PROCESS, "tid", track,
                             "args", "name", name));
}

struct timeline timeline_begin(FILE *out, const char *device) {
    struct timeline timeline = {.out = out, .tracks = json_object(), .passes = json_object()};
    char name[128];
    snprintf(name, sizeof name, "device %s", device);
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", out);
    emit_name(&timeline, "process_name", DEVICE_TRACK, "kilnd");
    emit_name(&timeline, "thread_name", DEVICE_TRACK, name);
    return timeline;
}

static void add_connection(struct timeline *timeline, const json_t *event) {
    char name[256];
    snprintf(name, sizeof name, "%s #%s (%s, pid %s)", member_text(event, "tenant"),
             key_of(event, "connection").text, member_text(event, "process"), key_of(event, "pid").text);
    json_object_set_new(timeline->tracks, key_of(event, "connection").text, json_pack("{ss}", "name", name));
    emit_name(timeline, "thread_name", track_of(event), name);
}

static json_t *find_track(const struct timeline *timeline, const json_t *event) {
    return json_object_get(timeline->tracks, key_of(event, "connection").text);
}

static void add_member(struct timeline *timeline, const json_t *event) {
    struct key pass = key_of(event, "pass");
    if (!json_object_get(timeline->passes, pass.text))
        json_object_set_new(timeline->passes, pass.text, json_array());
    json_array_append_new(json_object_get(timeline->passes, pass.text),
                          json_sprintf("%s job %s", member_text(find_track(timeline, event), "name"),
                                       key_of(event, "job").text));
}

/* A connection's jobs run in order but wait together, so a wait is drawn from where the job before ended. */
static void add_job(struct timeline *timeline, const json_t *event) {
    json_t *track = find_track(timeline, event);
    json_int_t admitted = integer(event, "admitted_ns"), began = integer(event, "began_ns"),
               ended = integer(event, "ended_ns"), until = integer(track, "until");
    json_t *args = json_pack("{sI ss sf}", "job", integer(event, "job"), "status",
                             member_text(event, "status"), "queued_us", microseconds(began - admitted));
    if (integer(event, "pass"))
        json_object_set(args, "pass", json_object_get(event, "pass"));
    json_object_del(timeline->passes, key_of(event, "pass").text);
    timeline->jobs++;
    if (began == ended) {
        emit_instant(timeline, track_of(event), member_text(event, "op"), ended, args);
        return;
    }
    if (began > later(admitted, until))
        emit_slice(timeline, track_of(event), "queued", later(admitted, until), began,
                   json_pack("{sI}", "job", integer(event, "job")));
    emit_slice(timeline, track_of(event), member_text(event, "op"), later(began, until), ended, args);
    json_object_set_new(track, "until", json_integer(later(ended, until)));
}

static void add_turn(struct timeline *timeline, const json_t *event) {
    json_int_t pass = integer(event, "pass");
    json_t *members = json_object_get(timeline->passes, key_of(event, "pass").text);
    char name[32] = "pass";
    if (members)
        snprintf(name, sizeof name, "pass of %zu", json_array_size(members));
    emit_slice(timeline, DEVICE_TRACK, pass ? name : member_text(find_track(timeline, event), "name"),
               integer(event, "began_ns"), integer(event, "ended_ns"),
               pass ? json_pack("{sI sO*}", "pass", pass, "members", members) : NULL);
}

static void add_yield(struct timeline *timeline, const json_t *event) {
    emit_instant(timeline, DEVICE_TRACK, "yield", integer(event, "ended_ns"),
                 json_pack("{ss}", "of", member_text(find_track(timeline, event), "name")));
}

static void add_reload(struct timeline *timeline, const json_t *event) {
    emit_instant(timeline, DEVICE_TRACK, "reload", integer(event, "ended_ns"),
                 json_pack("{ss}", "status", member_text(event, "status")));
}

void timeline_add(struct timeline *timeline, const json_t *event) {
    static const struct {
        const char *kind;
        void (*add)(struct timeline *timeline, const json_t *event);
    } KINDS[] = {{"job", add_job},     {"turn", add_turn},     {"member", add_member},
                 {"yield", add_yield}, {"reload", add_reload}, {"connection", add_connection}};
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++)
        if (strcmp(member_text(event, "kind"), KINDS[i].kind) == 0)
            KINDS[i].add(timeline, event);
}

void timeline_end(struct timeline *timeline) {
    fputs("\n]}\n", timeline->out);
    json_decref(timeline->tracks);
    json_decref(timeline->passes);
}
