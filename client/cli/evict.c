/* `kiln evict`: ends connections, or drops cached weights. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/columns.h"
#include "client/cli/daemon.h"

enum {
    MOST_DIGITS = 18
};

static void print_connections(const json_t *answer) {
    struct columns table = columns_start("rlrl", "CONNECTION TENANT PID PROCESS");
    double count = member_number(answer, "connections");
    size_t index;
    const json_t *each;
    json_array_foreach(json_object_get(answer, "evicted"), index, each) {
        columns_add(&table, "%.0f", member_number(each, "id"));
        columns_add(&table, "%s", member_text(each, "tenant"));
        columns_add(&table, "%.0f", member_number(each, "pid"));
        columns_add(&table, "%s", member_text(each, "process"));
    }
    columns_finish(&table);
    printf("\nEvicted %.0f connection%s.\n", count, count == 1 ? "" : "s");
    if (member_number(answer, "lingering") > 0)
        printf("The memory of %.0f comes back once its merged pass, or a call that cannot be stopped, has "
               "ended.\n",
               member_number(answer, "lingering"));
}

static void print_weights(const json_t *answer) {
    double count = member_number(answer, "copies");
    printf("Evicted %.0f cached %s of weights: %s.\n", count, count == 1 ? "copy" : "copies",
           amount_of_bytes(member_number(answer, "bytes")).text);
    if (member_number(answer, "kept") > 0)
        printf("Kept %.0f in use or preloaded: `kiln weights` names the holders.\n",
               member_number(answer, "kept"));
}

/* What the word after `evict` becomes. A kind with neither key takes no value. */
static const struct kind {
    const char *word, *request, *number_key, *text_key;
    void (*print)(const json_t *answer);
} KINDS[] = {
    {"tenant", "evict", NULL, "tenant", print_connections},
    {"connection", "evict", "connection", NULL, print_connections},
    {"pid", "evict", "pid", NULL, print_connections},
    {"weights", "evict_weights", "id", "name", print_weights},
    {"cache", "evict_weights", NULL, NULL, print_weights},
    {0},
};

struct order {
    const struct kind *kind;
    kiln_param field;
};

static bool read_value(const char *value, struct order *order, struct error *error) {
    const struct kind *kind = order->kind;
    size_t digits = strspn(value, "0123456789");
    int64_t number = digits <= MOST_DIGITS && !value[digits] ? strtoll(value, NULL, 10) : 0;
    if (kind->number_key && number > 0)
        order->field = (kiln_param){kind->number_key, KILN_VALUE_INT, 0, {.integer = number}};
    else if (kind->text_key && *value)
        order->field = (kiln_param){kind->text_key, KILN_VALUE_TEXT, 0, {.text = value}};
    else
        return fail(error, KILN_INVALID_ARGUMENT, "evict %s takes a %s, not '%s'", kind->word,
                    kind->text_key ? "name" : "number above 0", value);
    return true;
}

static bool read_order(const struct arguments *arguments, struct order *order, struct error *error) {
    const struct kind *kind = KINDS;
    while (kind->word && (arguments->word_count == 0 || strcmp(kind->word, arguments->words[0]) != 0))
        kind++;
    if (!kind->word)
        return fail(error, KILN_INVALID_ARGUMENT,
                    "say what to evict: tenant, connection, pid, weights or cache");
    bool takes_value = kind->number_key || kind->text_key;
    if (arguments->word_count != 1 + takes_value)
        return fail(error, KILN_INVALID_ARGUMENT, "evict %s takes %s, but got %d", kind->word,
                    takes_value ? "one value" : "no value", arguments->word_count - 1);
    *order = (struct order){kind, {"all", KILN_VALUE_INT, 0, {.integer = 1}}};
    return !takes_value || read_value(arguments->words[1], order, error);
}

static bool evict(kiln_client *client, const struct arguments *arguments, struct error *error) {
    struct order order;
    json_t *answer;
    if (!read_order(arguments, &order, error) ||
        !daemon_administer(client, order.kind->request, &order.field, 1, &answer, error))
        return false;
    (arguments->json ? print_json : order.kind->print)(answer);
    json_decref(answer);
    return true;
}

static bool run(const struct arguments *arguments, struct error *error) {
    return read_order(arguments, &(struct order){0}, error) && daemon_session(arguments, evict, error);
}

const struct command evict_command = {
    .name = "evict",
    .summary = "end a tenant's connections, or drop cached weights",
    .help =
        "Usage: kiln evict tenant NAME [--json]\n"
        "       kiln evict connection ID\n"
        "       kiln evict pid PID\n"
        "       kiln evict weights ID|NAME\n"
        "       kiln evict cache\n\n"
        "The first three end connections: their jobs fail with the status evicted, and their memory comes\n"
        "back. The processes are not signalled, and may connect again. The last two drop some cached\n"
        "weights, or all. Weights that are in use or preloaded stay.\n\n"
        "It needs the daemon's own user, or root. `kiln tenants` and `kiln weights` list the names and "
        "ids.\n\n"
        "Examples:\n"
        "  kiln evict tenant uid:1000\n"
        "  kiln evict pid 4242\n"
        "  kiln evict weights smol/bf16\n"
        "  kiln evict cache --json\n",
    .options = OPTION_JSON,
    .run = run,
};
