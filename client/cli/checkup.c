#include "client/cli/checkup.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/child.h"

enum {
    LINE_SIZE = 2048
};

void checkup_add(struct checkup *checkup, const char *verdict, const char *check, const char *detail,
                 const char *advice) {
    checkup->failures += strcmp(verdict, FINDING_FAILED) == 0;
    json_array_append_new(checkup->findings, json_pack("{s:s, s:s, s:s, s:s}", "check", check, "verdict",
                                                       verdict, "detail", detail, "advice", advice));
    if (!checkup->arguments->json)
        printf("%-7s  %-18s  %s%s%s\n", verdict, check, detail, *advice ? ". " : "", advice);
}

/* A driver may print lines of its own. */
static void take_line(struct checkup *checkup, char *line) {
    static const char *const VERDICTS[] = {FINDING_OK, FINDING_NOTE, FINDING_WARNING, FINDING_FAILED};
    const char *verdict = strsep(&line, "\t"), *check = strsep(&line, "\t"), *detail = strsep(&line, "\t");
    if (line && strcmp(verdict, FINDING_FACT) == 0)
        json_object_set_new(checkup->facts, check, json_string(detail));
    for (size_t i = 0; line && i < sizeof VERDICTS / sizeof *VERDICTS; i++)
        if (strcmp(verdict, VERDICTS[i]) == 0)
            checkup_add(checkup, verdict, check, detail, line);
}

static bool examine(struct checkup *checkup, const struct examination *examination, struct error *error) {
    double seconds = checkup->arguments->seconds > 0 ? checkup->arguments->seconds : examination->seconds;
    struct reporter child;
    if (!reporter_start(&child, seconds, error))
        return false;
    if (child.pid == 0) {
        dup2(child.fd, STDOUT_FILENO);
        examination->work(checkup, examination->context);
        _exit(EXIT_SUCCESS);
    }
    for (char line[LINE_SIZE]; reporter_read_line(&child, line, sizeof line);)
        take_line(checkup, line);
    if (reporter_end(&child, error))
        return true;
    error_prefix(error, "in the next check");
    return false;
}

void checkup_run(struct checkup *checkup, const struct examination *examination) {
    struct error error;
    if (!examine(checkup, examination, &error))
        checkup_add(checkup, FINDING_FAILED, examination->check, error.message, examination->advice);
}
