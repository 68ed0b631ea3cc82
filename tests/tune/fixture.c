#include "tests/tune/fixture.h"

#include <ftw.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/table/select.h"
#include "kernels/tune/emit.h"
#include "kernels/tune/report.h"
#include "kernels/tune/resize.h"
#include "kernels/tune/start.h"

struct world world;
struct tuning tuning;

static struct {
    char folder[32];
    struct evidence evidence;
    struct table table;
    char *text, *report, *file;
    int rows;
} state;

double all_alike(struct run run) {
    (void)run;
    return 10 * MICROSECOND;
}

double tall_always(struct run run) {
    return (is_variant(run, "tall") ? 5 : is_variant(run, "flat") ? 8 : 10) * MICROSECOND;
}

void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, file);
    ck_assert_int_eq(fclose(file), 0);
}

const char *read_file(const char *path) {
    FILE *file = fopen(path, "r");
    size_t size = 0;
    ck_assert_ptr_nonnull(file);
    free(state.file);
    state.file = NULL;
    ck_assert_int_gt(getdelim(&state.file, &size, '\0', file), 0);
    fclose(file);
    return state.file;
}

void start_with(const char *rows) {
    char text[4096];
    snprintf(text, sizeof text, "{'format': 1, 'arch': 'toy', 'note': 'A toy.', 'rows': [%s]}", rows);
    write_file("toy.json", text);
}

void fixture_begin(void) {
    snprintf(state.folder, sizeof state.folder, "/tmp/kiln-tune-XXXXXX");
    ck_assert(mkdtemp(state.folder) && chdir(state.folder) == 0);
    write_file(
        "plain.json",
        "{'format': 1, 'arch': 'plain', 'rows': [{'kernel': 'gemm', 'variant': 'old', 'source': 'derived'},"
        "{'kernel': 'attention', 'variant': 'flash', 'source': 'derived'}]}");
    world = (struct world){
        .tally = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    tuning = (struct tuning){.loss_limit = 0.02,
                             .tables_dir = ".",
                             .open_tester = world_open,
                             .tester_options = &world,
                             .silence_limit = 100};
    evidence_init(&state.evidence);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void forget_decision(void) {
    evidence_free(&state.evidence);
    table_free(&state.table);
    free(state.text);
    free(state.report);
    state.text = state.report = NULL;
}

void fixture_end(void) {
    forget_decision();
    free(state.file);
    state.file = NULL;
    cell_set_free(&tuning.cells);
    free(tuning.families.items);
    munmap(world.tally, sizeof(struct tally));
    nftw(state.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int measure(const char *cells) {
    struct error error;
    struct store store;
    int interruption = 0;
    ck_assert_msg((!cells || cell_set_add(&tuning.cells, cells, &error)) &&
                      store_open(&store, STORE, &error) &&
                      tuning_measure(&tuning, &store, &interruption, &error),
                  "%s", error.message);
    store_close(&store);
    return interruption;
}

const char *decide_for(const char *site_dir) {
    struct error error;
    struct evidence *evidence = &state.evidence;
    forget_decision();
    evidence_init(evidence);
    ck_assert_msg(store_read(STORE, evidence, &error), "%s", error.message);
    struct rules rules = {0};
    for (const struct family *const *family = FAMILIES; *family; family++)
        if (tuning_has_family(&tuning, *family))
            choose_rules(&(struct judge){.evidence = evidence, .loss_limit = tuning.loss_limit}, *family,
                         &rules);
    state.rows = 0;
    for (int i = 0; i < rules.count; i++)
        state.rows += rules.items[i].ladder.count;
    json_t *site = NULL;
    ck_assert_msg(
        (!site_dir || start_read(NULL, site_dir, &evidence->device, &site, &error)) &&
            emit_table(evidence, &tuning, &rules, site, &state.text, &error) &&
            table_parse(&state.table, "new", state.text, strlen(state.text), &evidence->device, NULL, &error),
        "%s", error.message);
    const char *plain = read_file("plain.json");
    ck_assert(table_parse(&state.table, "plain", plain, strlen(plain), &evidence->device, NULL, &error));
    size_t size;
    FILE *stream = open_memstream(&state.report, &size);
    report_print(stream, evidence, &tuning, &rules);
    fclose(stream);
    json_decref(site);
    free(rules.items);
    return state.text;
}

const char *decide(void) {
    return decide_for(NULL);
}

const char *report(void) {
    return state.report;
}

int new_rows(void) {
    return state.rows;
}

struct run served(const char *format, ...) {
    static struct step steps[CALL_MOST_STEPS];
    static struct setting setting;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct cell cell;
    struct error error;
    ck_assert_msg(cell_parse(text, &cell, &error), "%s", error.message);
    ck_assert_int_eq(steps_of_call(&cell.call, NULL, steps), 1);
    struct run run = {steps[0].family, steps[0].keys, &setting};
    for (const struct table_row *row = state.table.rows; row < state.table.rows + state.table.row_count;
         row++) {
        setting = (struct setting){.variant = row->variant, .knobs = row->knobs};
        if (row->variant->family == run.family && select_matches(row, run.keys) &&
            (!world.outcome || world.outcome(run) != OUTCOME_UNFIT))
            return run;
    }
    ck_abort_msg("no row serves %s", text);
    return run;
}
