#include "server/descriptors.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "protocol/bounds.h"
#include "protocol/transport.h"
#include "server/control/acceptor.h"
#include "server/log.h"

enum {
    FDS_PER_CONNECTION = 6,
    FDS_OF_DAEMON = 128 + LIMIT_PUBLIC_PEERS + ACCEPTOR_MAX_VISITORS,
    FEWEST_SPARE_FDS = 64,
};

uint64_t descriptors_afford(uint64_t wanted) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return wanted;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    uint64_t room =
        files.rlim_max > FDS_OF_DAEMON ? (files.rlim_max - FDS_OF_DAEMON) / FDS_PER_CONNECTION : 0;
    room = room ? room : 1;
    if (room < wanted)
        log_line("the limit of %" PRIu64 " open files allows %" PRIu64 " connections, not %" PRIu64,
                 (uint64_t)files.rlim_max, room, wanted);
    return room < wanted ? room : wanted;
}

static bool count_open(uint64_t *count, struct error *error) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return fail_errno(error, "cannot count the open files");
    for (const struct dirent *entry; (entry = readdir(listing));)
        *count += entry->d_name[0] != '.';
    closedir(listing);
    return true;
}

bool descriptors_to_spare(uint64_t connections, struct error *error) {
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};
    uint64_t in_use = 0, needed = connections * FDS_PER_CONNECTION + FEWEST_SPARE_FDS;
    getrlimit(RLIMIT_NOFILE, &files);
    return count_open(&in_use, error) && (in_use + needed <= files.rlim_cur ||
                                          fail(error, KILN_LIMIT_EXCEEDED,
                                               "%" PRIu64 " files are open and connections may need %" PRIu64
                                               " more, of the limit of %" PRIu64,
                                               in_use, needed, (uint64_t)files.rlim_cur));
}
