/* One tenant's allowance of one kind of memory. Thread-safe. A NULL quota allows everything. */
#ifndef KILN_SERVER_MEMORY_QUOTA_H
#define KILN_SERVER_MEMORY_QUOTA_H

#include <stdatomic.h>
#include <stdint.h>

#include "protocol/error.h"

struct quota {
    const char *tenant, *setting;   /* for messages */
    _Atomic uint64_t limit, used;   /* a reload may put the limit below what is used */
    _Atomic uint64_t most_mappings; /* only for shared memory, where each buffer is one */
    _Atomic uint64_t mappings;
};

/* Fails with KILN_QUOTA_EXCEEDED. */
bool quota_charge(struct quota *quota, uint64_t size, struct error *error);
void quota_refund(struct quota *quota, uint64_t size);

/* The same for one shared buffer, with a quota that is not NULL. Only one thread charges. */
bool quota_charge_mapping(struct quota *quota, uint64_t size, struct error *error);
void quota_refund_mapping(struct quota *quota, uint64_t size);

/* The failure of quota_charge. */
bool quota_refuse(const struct quota *quota, uint64_t size, struct error *error);

#endif
