/* Tuning a made-up device in a folder of the test's own, and asking the resulting table what would run. */
#ifndef KILN_TESTS_TUNE_FIXTURE_H
#define KILN_TESTS_TUNE_FIXTURE_H

#include "tests/tune/world.h"
#include "tests/unit/support.h"

#define STORE "store"
#define MICROSECOND 1e-6

/* Tests change these before they measure or decide. */
extern struct world world;
extern struct tuning tuning;

/* Its "plain" table has a default row for `old` and for `flash`. */
void fixture_begin(void);
void fixture_end(void);

/* Times for a world. In the second, `flat` is second best. */
double all_alike(struct run run);
double tall_always(struct run run);

void write_file(const char *path, const char *text);
/* Valid until the next call. */
const char *read_file(const char *path);
/* Writes the "toy" table. In `rows`, ' stands for ". */
void start_with(const char *rows);

/* Adds the cells, unless they are NULL. Gives the interrupting signal, or 0. */
int measure(const char *cells);
/* Reads the store, and gives the text of the whole table, or of the site table in `site_dir` if that is not
 * NULL. It is valid until the next call. */
const char *decide_for(const char *site_dir);
const char *decide(void);
/* The report of the last decision. */
const char *report(void);
int new_rows(void);

/* What the last table would run for the cell. */
struct run served(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define assert_served(expected, ...)                                                                         \
    ck_assert_str_eq(setting_text(served(__VA_ARGS__).setting).text, expected)

#define assert_has(text, part) ck_assert_msg(strstr(text, part), "no '%s' in:\n%.2000s", part, text)
#define assert_lacks(text, part) ck_assert_msg(!strstr(text, part), "'%s' is in:\n%.2000s", part, text)

void add_row_tests(TCase *tests);
void add_bit_tests(TCase *tests);
void add_store_tests(TCase *tests);
void add_file_tests(TCase *tests);

#endif
