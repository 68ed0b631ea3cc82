/* The daemon that the tests of tenants and weights share. tenancy.c has its configuration. */
#ifndef KILN_TESTS_SYSTEM_TENANCY_H
#define KILN_TESTS_SYSTEM_TENANCY_H

#include "tests/system/fixture.h"

#define MIB ((size_t)1 << 20)

/* The preloaded safetensors file "model" has this header, which leaves its four floats on an odd offset. */
#define MODEL_HEADER "{\"w\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]}}"

extern struct kilnd tenancy;

bool tenancy_start(void);

kiln_status try_connect_as(const char *tenant, const char *service_class, kiln_client **client);
kiln_client *connect_as(const char *tenant);

/* Of the tenant's quota with this name. */
int64_t used_of(kiln_client *client, const char *quota);

#endif
