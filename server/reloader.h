/* Taking new kernel tables while jobs run. They are read on the pool, and tried and swapped in on the
 * dispatcher's thread. The control thread only. */
#ifndef KILN_SERVER_RELOADER_H
#define KILN_SERVER_RELOADER_H

#include "kernels/table/engine.h"
#include "kernels/table/table.h"
#include "server/control/request.h"

/* Zero it. */
struct reloader {
    bool is_running, is_wanted; /* the second: again, since the files may have changed after they were read */
    SLIST_HEAD(, request) current, next; /* those that wait for each */
    uv_work_t work;
    struct letter done;
    struct table table;
    size_t rows, site_rows, passed_over;
    struct error error; /* KILN_OK unless the tables are refused */
};

/* The outcome is logged, and is the answer to `request` unless that is NULL. */
void reloader_start(struct daemon *daemon, struct request *request);

/* After the dispatcher has stopped. */
void reloader_close(struct reloader *reloader);

#endif
