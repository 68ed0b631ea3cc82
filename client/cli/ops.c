/* `kiln ops`: the daemon's descriptions of its ops, for people, programs and docs/ops.md. */
#include "client/cli/daemon.h"

enum {
    LINE_SIZE = 256
};

static const char *role_of(const json_t *operand) {
    if (member_flag(operand, "in_place"))
        return "updated in place";
    if (member_flag(operand, "output"))
        return member_flag(operand, "optional") ? "optional output" : "output";
    return member_flag(operand, "optional") ? "optional input" : "input";
}

/* A parameter's choices, or else its type. */
static void values_of(const json_t *param, char out[LINE_SIZE]) {
    join_names(json_object_get(param, "choices"), out, LINE_SIZE);
    if (!*out)
        snprintf(out, LINE_SIZE, "%s", member_text(param, "type"));
}

static void print_summary(const json_t *op) {
    printf("%-24s%s\n", member_text(op, "name"), member_text(op, "summary"));
}

static void print_details(const json_t *op) {
    size_t index;
    const json_t *item;
    printf("%s: %s\n", member_text(op, "name"), member_text(op, "summary"));
    if (*member_text(op, "alias"))
        printf("Also called %s.\n", member_text(op, "alias"));
    puts("\nOperands:");
    json_array_foreach(json_object_get(op, "operands"), index, item) {
        printf("  %-16s%s, %s\n  %-16s%s\n", member_text(item, "name"), role_of(item),
               member_text(item, "shape"), "", member_text(item, "summary"));
    }
    json_array_foreach(json_object_get(op, "params"), index, item) {
        char values[LINE_SIZE];
        values_of(item, values);
        const char *fallback = member_text(item, "default");
        printf("%s  %-16s%s%s%s\n  %-16s%s\n", index ? "" : "\nParameters:\n", member_text(item, "name"),
               values, *fallback ? "; by default " : "", fallback, "", member_text(item, "summary"));
    }
}

static void print_markdown(const json_t *op) {
    size_t index;
    const json_t *item;
    printf("### `%s`\n\n%s\n", member_text(op, "name"), member_text(op, "summary"));
    if (*member_text(op, "alias"))
        printf("\nAlso called `%s`.\n", member_text(op, "alias"));
    puts("\n| operand | role | shape | meaning |\n|---|---|---|---|");
    json_array_foreach(json_object_get(op, "operands"), index, item) {
        printf("| `%s` | %s | `%s` | %s |\n", member_text(item, "name"), role_of(item),
               member_text(item, "shape"), member_text(item, "summary"));
    }
    json_array_foreach(json_object_get(op, "params"), index, item) {
        char values[LINE_SIZE];
        values_of(item, values);
        if (index == 0)
            puts("\n| parameter | values | default | meaning |\n|---|---|---|---|");
        printf("| `%s` | %s | %s | %s |\n", member_text(item, "name"), values, member_text(item, "default"),
               member_text(item, "summary"));
    }
    putchar('\n');
}

static void print_all(const json_t *answer, const struct arguments *arguments) {
    if (arguments->json) {
        print_json(answer);
        return;
    }
    size_t index;
    const json_t *op;
    json_array_foreach(json_object_get(answer, "ops"), index, op) {
        (arguments->markdown ? print_markdown : print_summary)(op);
    }
}

static bool show(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *answer, *op;
    if (!daemon_query(client, "ops", &answer, error))
        return false;
    bool ok = true;
    if (arguments->word_count == 0)
        print_all(answer, arguments);
    else if (daemon_find_op(client, answer, arguments->words[0], &op, error))
        (arguments->json ? print_json : arguments->markdown ? print_markdown : print_details)(op);
    else
        ok = false;
    json_decref(answer);
    return ok;
}

static bool run(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count > 1)
        return fail(error, KILN_INVALID_ARGUMENT, "ops takes one op at most, not %d", arguments->word_count);
    if (arguments->json && arguments->markdown)
        return fail(error, KILN_INVALID_ARGUMENT, "choose one of --json and --markdown");
    return daemon_session(arguments, show, error);
}

const struct command ops_command = {
    .name = "ops",
    .summary = "list the daemon's ops, or describe one",
    .options = OPTION_JSON | OPTION_MARKDOWN,
    .run = run,
    .help = "Usage: kiln ops [OP] [--json | --markdown]\n\n"
            "Lists the daemon's ops, or gives one op's operands and parameters.\n\n"
            "Examples:\n"
            "  kiln ops\n"
            "  kiln ops linear\n"
            "  kiln ops gemm --json\n",
};
