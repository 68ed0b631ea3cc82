#include <stdlib.h>

#include "protocol/clock.h"
#include "server/log.h"
#include "server/watch/address.h"
#include "server/watch/samples.h"
#include "server/watch/tracer.h"
#include "tests/server/cases.h"

START_TEST(any_text_is_a_valid_label) {
    const struct metric metric = {"m", METRIC_GAUGE, .help = "Help.", {"tenant", "op"}};
    struct samples samples = {.metric = &metric};
    char *text;
    size_t size;
    SAMPLE(&samples, 1234567890123, "a\"} 1\n\\ \x1b[2J\r\xff\xc3\xa9", "b");
    FILE *out = open_memstream(&text, &size);
    samples_print(&samples, out);
    fclose(out);
    ck_assert_str_eq(
        text, "# HELP m Help.\n# TYPE m gauge\n"
              "m{tenant=\"a\\\"} 1\\\\x0a\\\\ \\\\x1b[2J\\\\x0d\\\\xff\xc3\xa9\",op=\"b\"} 1234567890123\n");
    free(text);
    free(samples.items);
}
END_TEST

START_TEST(a_bucket_includes_its_bound) {
    struct ledger ledger = {.labelled = true};
    struct stats stats = {0};
    struct series total = {0}, *series = ledger_series(&ledger, "op", &stats);
    const int64_t first = HISTOGRAM_BOUND_NS[0], last = HISTOGRAM_BOUND_NS[HISTOGRAM_BOUNDS - 1];
    ledger_enter(&ledger, series, &(struct job_times){1, 1 + first, 1 + first + last, 7}, KILN_OK);
    ledger_enter(&ledger, series, &(struct job_times){1, 2 + first, 3 + first + last, 8}, KILN_BAD_INDEX);
    ledger_enter(&ledger, series, &(struct job_times){.admitted = 1}, KILN_CANCELLED);
    ledger_sum(&total, &ledger);
    ck_assert(total.jobs == 3 && total.device_ns == 15 && ledger_errors(&ledger) == 2);
    ck_assert(total.queue.counts[0] == 1 && total.queue.counts[1] == 1);
    ck_assert(total.run.counts[HISTOGRAM_BOUNDS - 1] == 1 && total.run.counts[HISTOGRAM_BOUNDS] == 1);
    ck_assert_int_eq(total.queue.sum_ns, 2 * first + 1);
    ck_assert_int_eq(total.run.sum_ns, 2 * last + 1);
    ledger_clear(&ledger);
}
END_TEST

START_TEST(a_trace_keeps_its_first_events_and_counts_the_rest) {
    struct tracer tracer = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct error error;
    tracer_record(&tracer, &(struct trace_event){0});
    assert_passes(tracer_start(&tracer, &tracer, 2, &error));
    for (uint64_t i = 1; i <= 5; i++)
        tracer_record(&tracer, &(struct trace_event){.number = i});
    tracer_drop(&tracer, &error);
    ck_assert(tracer_is_on(&tracer));
    tracer_stop(&tracer);
    tracer_record(&tracer, &(struct trace_event){0});
    ck_assert(tracer.count == 2 && tracer.dropped == 3 && tracer.events[1].number == 2);
    tracer_drop(&tracer, &tracer);
}
END_TEST

START_TEST(an_address_is_loopback_unless_it_says_otherwise) {
    static const char *const CASES[][2] = {{"9464", "127.0.0.1:9464"},
                                           {"LocalHost:1", "127.0.0.1:1"},
                                           {"0.0.0.0:65535", "0.0.0.0:65535"},
                                           {"[::1]:80", "[::1]:80"},
                                           {":9464"},
                                           {"65536"},
                                           {"-1"},
                                           {"80 "},
                                           {"127.0.0.1"},
                                           {"::1:80"},
                                           {"[]:80"},
                                           {"host:80"},
                                           {"127.0.0.1:"},
                                           {"18446744073709551617"}};
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        union address address;
        address_text text;
        bool parsed = address_parse("it", CASES[i][0], &address, &(struct error){0});
        if (parsed)
            address_format(&address, text);
        ck_assert_pstr_eq(parsed ? text : NULL, CASES[i][1]);
    }
}
END_TEST

START_TEST(a_ration_of_lines_is_renewed_each_minute) {
    struct log_ration ration = {0};
    for (int second = 0; second < 120; second++)
        ck_assert_int_eq(log_ration_allows(&ration, (7 + second) * NS_PER_S), second % 60 < 10);
    ck_assert_uint_eq(ration.withheld, 100);
}
END_TEST

TCase *watch_tests(void) {
    TCase *tests = tcase_create("watch");
    tcase_add_test(tests, any_text_is_a_valid_label);
    tcase_add_test(tests, a_bucket_includes_its_bound);
    tcase_add_test(tests, a_trace_keeps_its_first_events_and_counts_the_rest);
    tcase_add_test(tests, an_address_is_loopback_unless_it_says_otherwise);
    tcase_add_test(tests, a_ration_of_lines_is_renewed_each_minute);
    return tests;
}
