/* Running cells on a device: a meter holds the memory, a workload is a cell with data, and an entrant is one
 * way to carry it out. One thread at a time.
 *
 * KILN_DEVICE_ERROR and KILN_TIMEOUT from any of these may mean that the device is lost: ask meter_is_lost.
 */
#ifndef KILN_MEASURE_WORKLOAD_H
#define KILN_MEASURE_WORKLOAD_H

#include "kernels/measure/cell.h"
#include "kernels/table/engine.h"

struct meter;
struct workload;
struct entrant;

/* What is 0 takes its default. */
struct meter_options {
    uint64_t seed;
    /* Calls rotate through copies of their operands until they have touched this many bytes. By default
     * $KILN_ROTATION_BYTES, or else more than the device's last cache holds. */
    uint64_t rotation_bytes;
};

/* The engine must outlive the meter. */
bool meter_open(struct engine *engine, struct meter_options options, struct meter **meter,
                struct error *error);
void meter_close(struct meter *meter);
/* A launch hung or faulted, and nothing more can run in this process. */
bool meter_is_lost(const struct meter *meter);

/* Fills the meter's memory with valid random operands, so a meter has one workload at a time. The first row
 * of each dense input, the weights and the first sequence do not depend on how many rows or sequences follow.
 */
bool workload_open(struct meter *meter, const struct cell *cell, struct workload **workload,
                   struct error *error);
/* After its entrants. */
void workload_close(struct workload *workload);
/* Of one call, with the lengths and the routing that its data has. */
struct op_cost workload_cost(const struct workload *workload);
/* False when the cell is so small that its copies stay in the cache. */
bool workload_is_cold(const struct workload *workload);

/* Fills an empty plan as engine_plan does. A variant that it uses need not have been verified. */
typedef bool plan_fn(void *context, const struct call *call, struct plan *plan, struct error *error);

/* Plans the call with `plan`, or as the daemon would if that is NULL. Further copies of the operands are
 * planned when they are first timed, so `context` must outlive the entrant. */
bool entrant_open(struct workload *workload, plan_fn *plan, void *context, struct entrant **entrant,
                  struct error *error);
void entrant_close(struct entrant *entrant);
/* Of its main kernel. */
const struct variant *entrant_variant(const struct entrant *entrant);

/* Poisons the outputs and the scratch, runs the call once, and holds slices of the result against the op's
 * reference. All the rest must be written, and close to the first result that passed on this workload. A
 * wrong result fails with KILN_DEVICE_ERROR and what is wrong; a cell's bad list with KILN_BAD_INDEX; a cell
 * whose reference is out of reach with KILN_LIMIT_EXCEEDED. `seconds` may be NULL, and gets the time of that
 * one call with its launch: enough to drop a hopeless entrant untimed. */
bool entrant_check(struct entrant *entrant, double *seconds, struct error *error);

/* A hash of the bits of the first output's first row (in attention, the first token). Two orders of summation
 * seldom differ in one rounded row, so it runs the call for up to 64 contents of that row. */
bool entrant_fingerprint(struct entrant *entrant, uint64_t *hash, struct error *error);

/* Times entrants of one workload in turn, `rounds` times each, with no gap between them. A sample is the mean
 * of back-to-back calls that are meant to last `lap_seconds`, and at least one call; on a GPU each lap has a
 * few microseconds of overhead. samples[entrant * rounds + round] gets seconds a call. Short calls are
 * replayed as a graph, which an entrant keeps while `lap_seconds` stays the same. */
bool entrants_time(struct entrant *const *entrants, int count, int rounds, double lap_seconds,
                   double *samples, struct error *error);

/* Leaves the samples in their order. */
double samples_median(const double *samples, int count);

#endif
