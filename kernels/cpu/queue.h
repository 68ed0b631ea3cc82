/* A queue on the CPU. Work starts at the first poll, and then the workers carry on between polls. Destroying
 * a queue waits for its running tiles and abandons the rest. */
#ifndef KILN_KERNELS_CPU_QUEUE_H
#define KILN_KERNELS_CPU_QUEUE_H

#include "kernels/cpu/pool.h"

bool cpu_queue_create(struct pool *pool, struct queue **queue, struct error *error);

#endif
