/* Taking new settings and kernel tables while jobs run: both, or neither. They are read on the pool, and the
 * tables are tried and swapped in on the dispatcher's thread. The control thread only. */
#ifndef KILN_SERVER_RELOADER_H
#define KILN_SERVER_RELOADER_H

#include "kernels/table/engine.h"
#include "kernels/table/table.h"
#include "server/config_change.h"
#include "server/config_source.h"
#include "server/control/request.h"

/* Zero it, and set the first field. */
struct reloader {
    const struct config_source *source;
    struct config *draft, *latest; /* each may be NULL; the settings of the start are never here */
    struct config *replaced;       /* the dispatcher may read it until it has taken the latest */
    bool settings_changed;
    struct postponed postponed;
    bool is_running, is_wanted; /* the second: again, since the files may have changed after they were read */
    SLIST_HEAD(, request) current, next; /* those that wait for each */
    uv_work_t work;
    struct letter done;
    struct table table;
    size_t rows, site_rows, passed_over;
    uint64_t succeeded, failed;
    struct error error; /* KILN_OK unless something is refused */
};

/* The outcome is logged, and is the answer to `request` unless that is NULL. */
void reloader_start(struct daemon *daemon, struct request *request);

/* Last of all, and after table_free. */
void reloader_close(struct reloader *reloader);

#endif
