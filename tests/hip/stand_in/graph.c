/* The stand-in's graphs: lists of launches. Only one stream of a thread records at a time. */
#include <stdlib.h>
#include <string.h>

#include "tests/hip/stand_in/stand_in.h"

struct gpu_recording {
    struct pending_launch **launches;
    size_t count;
};

struct gpu_executable {
    struct gpu_recording recording;
};

static _Thread_local struct gpu_stream *recording_stream;
static _Thread_local struct gpu_recording *recording;

static struct pending_launch *copy_of(const struct pending_launch *launch) {
    size_t size = sizeof *launch + launch->kernel->arguments_size;
    return memcpy(must_allocate(size), launch, size);
}

static void append(struct gpu_recording *to, struct pending_launch *launch) {
    struct pending_launch **launches =
        realloc(to->launches, (to->count + 1) * sizeof(struct pending_launch *));
    if (!launches)
        fault("no memory for a graph");
    launches[to->count++] = launch;
    to->launches = launches;
}

static void clear(struct gpu_recording *graph) {
    for (size_t i = 0; i < graph->count; i++)
        free(graph->launches[i]);
    free(graph->launches);
}

bool record_launch(const struct gpu_stream *stream, struct pending_launch *launch) {
    if (!stream || stream != recording_stream)
        return false;
    append(recording, launch);
    return true;
}

int hipStreamBeginCapture(struct gpu_stream *stream, int mode) {
    if (!stream || recording_stream || mode > HIP_ABI_CAPTURE_RELAXED)
        return HIP_ABI_INVALID_VALUE;
    recording_stream = stream;
    recording = must_allocate(sizeof *recording);
    *recording = (struct gpu_recording){0};
    return 0;
}

int hipStreamEndCapture(struct gpu_stream *stream, struct gpu_recording **graph) {
    if (!stream || stream != recording_stream)
        return HIP_ABI_INVALID_VALUE;
    recording_stream = NULL;
    *graph = recording;
    return 0;
}

int hipGraphInstantiateWithFlags(struct gpu_executable **executable, struct gpu_recording *graph,
                                 unsigned long long flags) {
    if (flags)
        return HIP_ABI_INVALID_VALUE;
    *executable = must_allocate(sizeof **executable);
    **executable = (struct gpu_executable){{0}};
    for (size_t i = 0; i < graph->count; i++)
        append(&(*executable)->recording, copy_of(graph->launches[i]));
    return 0;
}

int hipGraphDestroy(struct gpu_recording *graph) {
    clear(graph);
    free(graph);
    return 0;
}

int hipGraphExecDestroy(struct gpu_executable *executable) {
    clear(&executable->recording);
    free(executable);
    return 0;
}

int hipGraphLaunch(struct gpu_executable *executable, struct gpu_stream *stream) {
    log_call("graph of %zu", executable->recording.count);
    for (size_t i = 0; i < executable->recording.count; i++)
        enqueue_launch(stream, copy_of(executable->recording.launches[i]));
    return 0;
}
