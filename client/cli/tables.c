/* `kiln explain` and `kiln reload`. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/daemon.h"

enum {
    LONGEST_TEXT = 8192 /* that of a cell */
};

static void print_value(const json_t *value) {
    size_t index;
    const json_t *item, *low = json_array_get(value, 0), *high = json_array_get(value, 1);
    if (json_is_string(value)) {
        fputs(json_string_value(value), stdout);
    } else if (json_is_integer(value)) {
        printf("%lld", json_integer_value(value));
    } else if (json_is_integer(low)) {
        printf("%lld..", json_integer_value(low));
        print_value(high);
    } else {
        json_array_foreach(value, index, item) printf("%s%s", index ? "|" : "", json_string_value(item));
    }
}

static void print_pairs(json_t *pairs) {
    const char *key;
    json_t *value;
    json_object_foreach(pairs, key, value) {
        printf(" %s=", key);
        print_value(value);
    }
}

/* A table's path and its device's name are whatever their writer chose. */
static void print_safely(const char *text) {
    char safe[LONGEST_TEXT];
    text_escape(safe, sizeof safe, text);
    fputs(safe, stdout);
}

static void print_place(const json_t *row) {
    printf("row %.0f of ", member_number(row, "number"));
    print_safely(member_text(row, "file"));
}

static void print_choice(json_t *row) {
    json_t *when = json_object_get(row, "when");
    printf("  runs:     %s", member_text(row, "variant"));
    print_pairs(json_object_get(row, "launch"));
    fputs("\n  from:     ", stdout);
    print_place(row);
    printf(", %s%s", member_text(row, "source"), json_object_get(row, "measured_on") ? " on " : "");
    print_safely(member_text(row, "measured_on"));
    printf("\n  because:  it is the first that fits, and asks%s", json_object_size(when) ? "" : " nothing");
    print_pairs(when);
    putchar('\n');
}

static void print_step(json_t *step, size_t index, size_t count) {
    json_t *row = json_object_get(step, "row"), *refusals = json_object_get(step, "refusals"), *refusal;
    printf("\nstep %zu of %zu: %s\n  keys:    ", index + 1, count, member_text(step, "kernel"));
    print_pairs(json_object_get(step, "keys"));
    putchar('\n');
    if (row)
        print_choice(row);
    else
        puts("  runs:     nothing, so the call would fail");
    printf("  passed:   rows that ask for other keys: %.0f; rows whose variant declines: %.0f\n",
           member_number(step, "unmatched"), member_number(step, "refused"));
    json_array_foreach(refusals, index, refusal) {
        printf("            %s, in ", member_text(refusal, "variant"));
        print_place(refusal);
        printf(": %s\n", member_text(refusal, "reason"));
    }
}

static bool join_words(const struct arguments *arguments, char **cell, struct error *error) {
    size_t size;
    FILE *out = open_memstream(cell, &size);
    for (int i = 0; out && i < arguments->word_count; i++)
        fprintf(out, "%s%s", i ? " " : "", arguments->words[i]);
    return (out && fclose(out) == 0) || fail(error, KILN_OUT_OF_MEMORY, "no memory for the cell");
}

static bool explain(kiln_client *client, const struct arguments *arguments, struct error *error) {
    char *cell = NULL, *text;
    json_t *answer, *step;
    bool asked = join_words(arguments, &cell, error) && succeeded(kiln_explain(client, cell, &text), error);
    free(cell);
    if (!asked || !daemon_parse(text, &answer, error))
        return false;
    json_t *steps = json_object_get(answer, "steps");
    size_t index, count = json_array_size(steps);
    if (arguments->json) {
        print_json(answer);
    } else {
        print_safely(member_text(answer, "cell"));
        printf("\non %s%s\n", member_text(answer, "arch"), count ? "" : ", it needs no kernel");
        json_array_foreach(steps, index, step) print_step(step, index, count);
    }
    json_decref(answer);
    return true;
}

static bool run_explain(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count == 0)
        return fail(error, KILN_INVALID_ARGUMENT, "explain needs an op and its shapes");
    return daemon_session(arguments, explain, error);
}

static void print_settings(const json_t *answer) {
    size_t index;
    const json_t *name, *names = json_object_get(answer, "needs_restart");
    double unnamed = member_number(answer, "needs_restart_count") - (double)json_array_size(names);
    if (member_flag(answer, "settings_changed"))
        puts("It has its new settings.");
    json_array_foreach(names, index, name) {
        print_safely(json_string_value(name));
        puts(" needs a stop and start, and keeps its value.");
    }
    if (unnamed > 0)
        printf("So do %.0f more.\n", unnamed);
}

static bool reload(kiln_client *client, const struct arguments *arguments, struct error *error) {
    char *text;
    json_t *answer;
    if (!succeeded(kiln_reload(client, &text), error) || !daemon_parse(text, &answer, error))
        return false;
    if (arguments->json)
        print_json(answer);
    else
        printf("The daemon has its new tables: %.0f rows, %.0f of them from the site table.\n",
               member_number(answer, "rows"), member_number(answer, "site_rows"));
    if (!arguments->json && member_number(answer, "passed_over") > 0)
        printf("It passed over %.0f more, whose variants this device lacks: see its log.\n",
               member_number(answer, "passed_over"));
    if (!arguments->json)
        print_settings(answer);
    json_decref(answer);
    return true;
}

const struct command explain_command = {
    .name = "explain",
    .summary = "say which table row and kernel would serve a call, and why",
    .help =
        "Usage: kiln explain OP NAME=SHAPE@DTYPE... [PARAMETER=VALUE...] [--json]\n\n"
        "For each step of the op, shows its keys, the row of the daemon's tables that serves it, and why\n"
        "earlier rows do not. Nothing runs.\n\n"
        "Examples:\n"
        "  kiln explain linear x=8x4096@bf16 w=6144x4096@bf16\n"
        "  kiln explain attention q=1x512x32x128@f16 k=1x512x8x128@f16 v=1x512x8x128@f16 causal=1\n",
    .options = OPTION_JSON,
    .run = run_explain,
};

const struct command reload_command = {
    .name = "reload",
    .summary = "have the daemon read its configuration and kernel tables again",
    .help =
        "Usage: kiln reload [--json]\n\n"
        "No job is dropped. A bad file is refused with its line or row and the cause, and nothing changes.\n"
        "A setting that needs a stop and start is named, and keeps its value.\n"
        "It needs the daemon's own user, or root. SIGHUP does the same, and answers in the log.\n\n"
        "Examples:\n"
        "  kiln reload\n",
    .options = OPTION_JSON,
    .session = reload,
};
