/* The merger: all blueprints, and the pool of their stages. Thread-safe. */
#ifndef KILN_SERVER_MERGE_MERGER_H
#define KILN_SERVER_MERGE_MERGER_H

#include <stdbool.h>
#include <stdint.h>

struct merger;
struct resources;

/* Idle stages keep a small part of `device_memory`. NULL when host memory runs out. */
struct merger *merger_create(struct resources *resources, uint64_t device_memory);

/* After every candidate is destroyed, and before the device closes. Accepts NULL. */
void merger_destroy(struct merger *merger);

/* A store's give_way. It spares stages that are in frequent use. */
bool merger_give_way(struct merger *merger, uint64_t lacking);

/* On the device and pinned. */
uint64_t merger_idle_bytes(struct merger *merger);

/* Gives unused pinned memory back. That would wait for running kernels, so it stops, and returns false, while
 * the queue is busy. */
bool merger_trim(struct merger *merger);

#endif
