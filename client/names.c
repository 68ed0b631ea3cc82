#include "client/client.h"
#include "protocol/dtype.h"

struct error *last_error(void) {
    static _Thread_local struct error error;
    return &error;
}

const char *kiln_last_error(void) {
    return last_error()->message;
}

const char *kiln_status_name(kiln_status status) {
    return status_name(status);
}

const char *kiln_version(void) {
    return KILN_VERSION;
}

const char *kiln_dtype_name(kiln_dtype dtype) {
    return dtype_name(dtype);
}

kiln_dtype kiln_dtype_from_name(const char *name) {
    return name ? dtype_from_name(name) : KILN_DTYPE_NONE;
}

int kiln_dtype_bits(kiln_dtype dtype) {
    return dtype_bits(dtype);
}

int kiln_dtype_block_elements(kiln_dtype dtype) {
    return dtype_block_elements(dtype);
}

int kiln_dtype_block_bytes(kiln_dtype dtype) {
    return dtype_block_bytes(dtype);
}
