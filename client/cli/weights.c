/* `kiln weights`: the stored copies, and who holds them. */
#include <string.h>

#include "client/cli/columns.h"
#include "client/cli/daemon.h"

enum {
    MOST_SHOWN = 3, /* of a copy's names, and of its holders */
    LIST_SIZE = 2048
};

static void describe_holder(FILE *out, const json_t *holder) {
    fputs(member_text(holder, "tenant"), out);
    if (member_number(holder, "buffers") > 1)
        fprintf(out, " x%.0f", member_number(holder, "buffers"));
}

static void describe_name(FILE *out, const json_t *name) {
    const char *owner = member_text(name, "owner");
    fputs(member_text(name, "name"), out);
    if (*owner)
        fprintf(out, " (%s%s)", strcmp(member_text(name, "scope"), "group") == 0 ? "group " : "", owner);
}

static void add_list(struct columns *table, const json_t *items, double count,
                     void (*describe)(FILE *out, const json_t *item)) {
    char text[LIST_SIZE] = "";
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    for (size_t i = 0; out && i < MOST_SHOWN && i < json_array_size(items); i++) {
        fputs(i ? ", " : "", out);
        describe(out, json_array_get(items, i));
    }
    if (out)
        fclose(out);
    count > MOST_SHOWN ? columns_add(table, "%s and %.0f more", text, count - MOST_SHOWN)
                       : columns_add(table, "%s", text);
}

static void print_copies(const json_t *report) {
    struct columns table = columns_start("rrlrll", "ID SIZE STATE SAVED HOLDERS NAMES");
    double stored = 0, cached = 0, saved = 0;
    size_t index;
    const json_t *copy;
    json_array_foreach(json_object_get(report, "copies"), index, copy) {
        double bytes = member_number(copy, "bytes");
        columns_add(&table, "%.0f", member_number(copy, "id"));
        columns_add(&table, "%s", amount_of_bytes(bytes).text);
        columns_add(&table, "%s", member_text(copy, "state"));
        columns_add(&table, "%s", amount_of_bytes(member_number(copy, "saved_bytes")).text);
        add_list(&table, json_object_get(copy, "holders"), member_number(copy, "holder_count"),
                 describe_holder);
        add_list(&table, json_object_get(copy, "names"), member_number(copy, "name_count"), describe_name);
        stored += bytes;
        cached += strcmp(member_text(copy, "state"), "cached") == 0 ? bytes : 0;
        saved += member_number(copy, "saved_bytes");
    }
    columns_finish(&table);
    printf("\n%s stored, %s of it cached; %s saved by sharing\n", amount_of_bytes(stored).text,
           amount_of_bytes(cached).text, amount_of_bytes(saved).text);
}

static bool gather(kiln_client *client, json_t *copies, struct error *error) {
    kiln_param fields[] = {{"topic", KILN_VALUE_TEXT, 0, {.text = "copies"}},
                           {"from", KILN_VALUE_INT, 0, {.integer = 0}}};
    do {
        json_t *page;
        if (!daemon_administer(client, "query", fields, 2, &page, error))
            return false;
        json_array_extend(copies, json_object_get(page, "copies"));
        fields[1].value.integer = json_integer_value(json_object_get(page, "next"));
        json_decref(page);
    } while (fields[1].value.integer > 0);
    return true;
}

static bool show(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *report = json_pack("{s:[]}", "copies");
    bool gathered = gather(client, json_object_get(report, "copies"), error);
    if (gathered)
        (arguments->json ? print_json : print_copies)(report);
    json_decref(report);
    return gathered;
}

const struct command weights_command = {
    .name = "weights",
    .summary = "list the stored weights, their holders and what sharing saves",
    .help = "Usage: kiln weights [--json]\n\n"
            "Lists each stored copy, which is uploading, in_use, cached or preloaded. Root and the daemon's\n"
            "user see them all. Others see those that their tenant holds, may attach or may share, and no\n"
            "other holder.\n\n"
            "Examples:\n"
            "  kiln weights\n"
            "  kiln weights --json | jq '.copies[] | select(.state == \"cached\") | .id'\n",
    .options = OPTION_JSON,
    .session = show,
};
