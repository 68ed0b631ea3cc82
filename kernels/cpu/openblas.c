#include "kernels/cpu/openblas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    void *library; /* never closed */
    struct error failure;
    char name[96];
    void (*set_threads)(int count);
    int most_callers;
    sem_t places;
} openblas;

/* As it loads, it starts a thread for each other CPU that the loading thread may use. The variable that
 * limits them cannot be set safely while our own threads run. */
static void *open_on_one_cpu(const char *path) {
    cpu_set_t allowed, one;
    int cpu = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(cpu < 0 ? 0 : cpu, &one);
    bool confined =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (confined)
        sched_setaffinity(0, sizeof allowed, &allowed);
    return library;
}

static bool adopt(void *library, const char *path, struct error *error) {
    const char *(*get_config)(void) = (const char *(*)(void))dlsym(library, "openblas_get_config");
    const char *(*get_core)(void) = (const char *(*)(void))dlsym(library, "openblas_get_corename");
    openblas.set_threads = (void (*)(int))dlsym(library, "openblas_set_num_threads");
    if (!get_config || !get_core || !openblas.set_threads)
        return fail(error, KILN_UNSUPPORTED, "%s is not OpenBLAS", path);
    const char *config = get_config(), *most = strstr(config, "MAX_THREADS=");
    if (strstr(config, "USE64BITINT"))
        return fail(error, KILN_UNSUPPORTED, "%s has 64-bit integers, but kiln needs 32", path);
    char version[32] = "";
    sscanf(config, "OpenBLAS %31s", version);
    snprintf(openblas.name, sizeof openblas.name, "OpenBLAS %s for %.32s", version, get_core());
    /* It has two buffers for each of that many threads. */
    long threads = most ? strtol(strchr(most, '=') + 1, NULL, 10) : 1;
    openblas.most_callers = threads > 1 ? (int)threads : 1;
    sem_init(&openblas.places, 0, (unsigned)openblas.most_callers);
    return true;
}

static void load(void) {
    const char *named = getenv("KILN_OPENBLAS"), *path = named && *named ? named : "libopenblas.so.0";
    void *library = open_on_one_cpu(path);
    if (!library)
        error_set(&openblas.failure, KILN_UNSUPPORTED, "no OpenBLAS (%s)", dlerror());
    else if (adopt(library, path, &openblas.failure))
        openblas.library = library;
}

bool openblas_find(const char *name, openblas_function **function, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!openblas.library) {
        *error = openblas.failure;
        return false;
    }
    *function = (openblas_function *)dlsym(openblas.library, name);
    return *function || fail(error, KILN_UNSUPPORTED, "%s lacks %s", openblas.name, name);
}

const char *openblas_name(void) {
    return openblas.name;
}

int openblas_most_callers(void) {
    return openblas.most_callers;
}

void openblas_enter(void) {
    static _Thread_local bool is_limited; /* a build with OpenMP keeps a count for each thread */
    static pthread_mutex_t limiting = PTHREAD_MUTEX_INITIALIZER;
    while (sem_wait(&openblas.places) != 0) {
    }
    if (is_limited)
        return;
    pthread_mutex_lock(&limiting);
    openblas.set_threads(1);
    pthread_mutex_unlock(&limiting);
    is_limited = true;
}

void openblas_leave(void) {
    sem_post(&openblas.places);
}
