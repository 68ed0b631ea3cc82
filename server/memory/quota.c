#include "server/memory/quota.h"

#include <inttypes.h>

bool quota_refuse(const struct quota *quota, uint64_t size, struct error *error) {
    return fail(error, KILN_QUOTA_EXCEEDED,
                "tenant %s asks for %" PRIu64 " bytes and holds %" PRIu64 ", but its %s quota is %" PRIu64,
                quota->tenant, size, quota->used, quota->setting, quota->limit);
}

bool quota_charge(struct quota *quota, uint64_t size, struct error *error) {
    if (!quota)
        return true;
    uint64_t used = quota->used, limit = quota->limit;
    do
        if (used > limit || size > limit - used)
            return quota_refuse(quota, size, error);
    while (!atomic_compare_exchange_weak(&quota->used, &used, used + size));
    return true;
}

void quota_refund(struct quota *quota, uint64_t size) {
    if (quota)
        quota->used -= size;
}

bool quota_charge_mapping(struct quota *quota, uint64_t size, struct error *error) {
    if (quota->mappings >= quota->most_mappings)
        return fail(error, KILN_QUOTA_EXCEEDED, "tenant %s already has %" PRIu64 " shared_buffers, its quota",
                    quota->tenant, quota->most_mappings);
    if (!quota_charge(quota, size, error))
        return false;
    quota->mappings++;
    return true;
}

void quota_refund_mapping(struct quota *quota, uint64_t size) {
    quota->mappings--;
    quota_refund(quota, size);
}
