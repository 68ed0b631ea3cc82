/* The merger: all blueprints, and the pool of their stages. Thread-safe. */
#ifndef KILN_SERVER_MERGE_MERGER_H
#define KILN_SERVER_MERGE_MERGER_H

#include <stdbool.h>

struct merger;
struct resources;

/* NULL when host memory runs out. */
struct merger *merger_create(struct resources *resources);

/* After every candidate is destroyed, and before the device closes. Accepts NULL. */
void merger_destroy(struct merger *merger);

/* Gives unused pinned memory back. That would wait for running kernels, so it stops, and returns false, while
 * the queue is busy. */
bool merger_trim(struct merger *merger);

#endif
