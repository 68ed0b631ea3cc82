#include "client/cli/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    COPY_SIZE = 1 << 20,
    WIDEST_ELEMENT = 8,
};

static const char *const SUFFIXES[] = {
    [PART_CODES] = "", [PART_SCALE] = SCALE_SUFFIX, [PART_ZERO] = ZERO_SUFFIX, [PART_ORDER] = "_order"};

static bool check_extension(const char *path, struct error *error) {
    const char *dot = strrchr(path, '.');
    return (dot && strcasecmp(dot, ".safetensors") == 0) ||
           fail(error, KILN_INVALID_ARGUMENT, "expected FILE.safetensors");
}

bool rewrite_open(struct rewrite *rewrite, char **words, int word_count, struct error *error) {
    *rewrite = (struct rewrite){.file.fd = -1, .header = json_object(), .kept = json_object()};
    if (word_count != 2)
        return fail(error, KILN_INVALID_ARGUMENT,
                    "expected INPUT.safetensors and OUTPUT.safetensors, but %d files are named", word_count);
    rewrite->input_path = words[0];
    rewrite->output_path = words[1];
    if (!check_extension(words[1], error) || !file_resolve_output(words[1], rewrite->destination, error))
        return file_blame("output", words[1], error);
    if (!file_open(words[0], &rewrite->file, error) ||
        !safetensors_open(&rewrite->file, &rewrite->input, error))
        return file_blame("input", words[0], error);
    char source[PATH_MAX];
    if (realpath(words[0], source) && strcmp(source, rewrite->destination) == 0)
        return fail(error, KILN_INVALID_ARGUMENT, "the output is the input, whose weights would be lost");
    return true;
}

void rewrite_close(struct rewrite *rewrite) {
    safetensors_close(&rewrite->input);
    file_close(&rewrite->file);
    json_decref(rewrite->header);
    json_decref(rewrite->kept);
}

bool rewrite_blame(const struct rewrite *rewrite, const char *name, struct error *error) {
    error_prefix(error, "tensor '%.100s'", name);
    return file_blame("input", rewrite->input_path, error);
}

/* Until lay_out, every entry of the output starts at 0. */

bool rewrite_keep(struct rewrite *rewrite, const char *name, struct error *error) {
    struct byte_range range;
    if (!safetensors_range(&rewrite->input, name, &range, error))
        return false;
    json_t *entry = json_deep_copy(json_object_get(rewrite->input.tensors, name));
    safetensors_place(entry, (struct byte_range){0, range.size});
    json_object_set_new(rewrite->kept, name, json_true());
    return safetensors_add_entry(rewrite->header, name, entry, error);
}

bool rewrite_add(struct rewrite *rewrite, const char *name, enum part part, const kiln_tensor *tensor,
                 struct error *error) {
    json_t *full = json_sprintf("%s%s", name, SUFFIXES[part]);
    bool ok = full ? safetensors_add(rewrite->header, json_string_value(full), tensor, 0, error)
                   : fail(error, KILN_OUT_OF_MEMORY, "no memory for its name");
    json_decref(full);
    return ok;
}

static struct byte_range range_of(const json_t *entry) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t begin = (uint64_t)json_integer_value(json_array_get(offsets, 0));
    return (struct byte_range){begin, (uint64_t)json_integer_value(json_array_get(offsets, 1)) - begin};
}

/* The format allows no gaps. Sizes that are multiples of 8 go first, then of 4, and so on, which leaves every
 * tensor aligned for readers that map the file. */
static void lay_out(struct rewrite *rewrite) {
    for (uint64_t alignment = WIDEST_ELEMENT; alignment > 0; alignment /= 2) {
        const char *name;
        json_t *entry;
        json_object_foreach(rewrite->header, name, entry) {
            uint64_t size = range_of(entry).size, bits = size | WIDEST_ELEMENT;
            if ((bits & -bits) != alignment)
                continue;
            safetensors_place(entry, (struct byte_range){rewrite->output_size, size});
            rewrite->output_size += size;
        }
    }
}

static void clear_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r    \r", stderr);
}

bool rewrite_put(struct rewrite *rewrite, const char *name, enum part part, uint64_t offset, const void *data,
                 size_t size, struct error *error) {
    json_t *full = json_sprintf("%s%s", name, SUFFIXES[part]);
    if (!full)
        return fail(error, KILN_OUT_OF_MEMORY, "no memory for its name");
    offset += rewrite->start + range_of(json_object_get(rewrite->header, json_string_value(full))).offset;
    json_decref(full);
    if (!file_write_at(rewrite->stream, offset, data, size, error))
        return file_blame("output", rewrite->output_path, error);
    rewrite->written += size;
    if (size && isatty(STDERR_FILENO))
        fprintf(stderr, "\r%3.0f%%", 100 * (double)rewrite->written / (double)rewrite->output_size);
    return true;
}

static bool copy_tensor(struct rewrite *rewrite, const char *name, void *buffer, struct error *error) {
    struct byte_range range;
    if (!safetensors_range(&rewrite->input, name, &range, error))
        return rewrite_blame(rewrite, name, error);
    for (uint64_t done = 0; done < range.size; done += COPY_SIZE) {
        size_t size = range.size - done < COPY_SIZE ? range.size - done : COPY_SIZE;
        if (!file_read(&rewrite->file, range.offset + done, buffer, size, error))
            return rewrite_blame(rewrite, name, error);
        if (!rewrite_put(rewrite, name, PART_CODES, done, buffer, size, error))
            return false;
    }
    return true;
}

static bool copy_kept(struct rewrite *rewrite, struct error *error) {
    void *buffer = malloc(COPY_SIZE);
    bool ok = buffer || fail(error, KILN_OUT_OF_MEMORY, "no memory to copy tensors");
    for (void *each = json_object_iter(rewrite->kept); ok && each;
         each = json_object_iter_next(rewrite->kept, each))
        ok = copy_tensor(rewrite, json_object_iter_key(each), buffer, error);
    free(buffer);
    return ok;
}

struct job {
    struct rewrite *rewrite;
    rewrite_filler *fill;
    void *context;
    bool *blamed; /* the failure already names its file */
};

static bool write_all(FILE *stream, const void *content, struct error *error) {
    const struct job *job = content;
    struct rewrite *rewrite = job->rewrite;
    if (!safetensors_write_header(stream, rewrite->header, error))
        return false;
    rewrite->stream = stream;
    rewrite->start = (uint64_t)ftello(stream);
    *job->blamed = !job->fill(rewrite, job->context, error) || !copy_kept(rewrite, error);
    return !*job->blamed;
}

bool rewrite_run(struct rewrite *rewrite, rewrite_filler *fill, void *context, struct error *error) {
    lay_out(rewrite);
    json_object_set(rewrite->header, METADATA_KEY, rewrite->input.metadata);
    bool blamed = false;
    bool ok =
        file_replace(rewrite->destination, write_all, &(struct job){rewrite, fill, context, &blamed}, error);
    clear_progress();
    return ok || (!blamed && file_blame("output", rewrite->output_path, error));
}

static const char *stored_name(const struct rewrite *rewrite, const struct named_array *arrays,
                               size_t index) {
    bool is_lone = json_object_size(rewrite->input.tensors) == 1 && !arrays[1].name;
    return is_lone ? json_object_iter_key(json_object_iter(rewrite->input.tensors)) : arrays[index].name;
}

static bool put_arrays(struct rewrite *rewrite, void *context, struct error *error) {
    const struct named_array *arrays = context;
    for (size_t i = 0; arrays[i].name; i++)
        if (!rewrite_put(rewrite, stored_name(rewrite, arrays, i), PART_CODES, 0, arrays[i].data,
                         array_bytes(&arrays[i].tensor), error))
            return false;
    return true;
}

static bool list_updated(struct rewrite *rewrite, const struct named_array *arrays, struct error *error) {
    for (size_t i = 0; arrays[i].name; i++)
        if (!rewrite_add(rewrite, stored_name(rewrite, arrays, i), PART_CODES, &arrays[i].tensor, error))
            return false;
    const char *name;
    json_t *entry;
    json_object_foreach(rewrite->input.tensors, name, entry) {
        if (!json_object_get(rewrite->header, name) && !rewrite_keep(rewrite, name, error))
            return rewrite_blame(rewrite, name, error);
    }
    return true;
}

bool rewrite_update(const char *resolved, const struct named_array *arrays, struct error *error) {
    struct rewrite rewrite = {resolved, resolved, .file.fd = -1, .header = json_object(),
                              .kept = json_object()};
    snprintf(rewrite.destination, sizeof rewrite.destination, "%s", resolved);
    bool ok =
        file_open(resolved, &rewrite.file, error) && safetensors_open(&rewrite.file, &rewrite.input, error) &&
        list_updated(&rewrite, arrays, error) && rewrite_run(&rewrite, put_arrays, (void *)arrays, error);
    rewrite_close(&rewrite);
    return ok;
}

void rewrite_report(size_t done, size_t total, const char *name, const kiln_tensor *tensor,
                    const char *detail) {
    char shown[ERROR_MESSAGE_SIZE];
    text_escape(shown, sizeof shown, name);
    clear_progress();
    printf("[%*zu/%zu] %s  ", snprintf(NULL, 0, "%zu", total), done, total, shown);
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        printf("%s%" PRId64, axis ? "x" : "", tensor->shape[axis]);
    printf("  %s\n", detail);
}

void rewrite_summarize(const struct rewrite *rewrite, size_t changed, const char *verb) {
    printf("%zu %s, %zu kept; %.1f MB became %.1f MB\n", changed, verb, json_object_size(rewrite->kept),
           (double)rewrite->file.size * 1e-6, (double)(rewrite->start + rewrite->output_size) * 1e-6);
}
