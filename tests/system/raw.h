/* Says things that libkiln never would, on a connection that libkiln made. */
#ifndef KILN_TESTS_SYSTEM_RAW_H
#define KILN_TESTS_SYSTEM_RAW_H

#include "client/client.h"
#include "protocol/transport.h"
#include "tests/system/fixture.h"

/* Begins a map of `pairs`; raw_request adds one for the request's name. Valid until the next of either. */
struct writer *raw_map(size_t pairs);
struct writer *raw_request(const char *name, size_t pairs);

/* Reads a reply. If its result names a buffer, that goes to *buffer, which may be NULL. */
bool raw_verdict(const void *reply, size_t size, uint64_t *buffer, struct error *error);

/* Connects to tenant.sock and says nothing. */
int raw_dial(const struct kilnd *daemon);

/* Dials, and greets without the last `cut` bytes. The socket stays open. */
bool raw_greet(const struct kilnd *daemon, uint64_t oldest, uint64_t newest, size_t cut, struct packet *reply,
               struct error *error);

/* Sends what was written as a control request. */
bool raw_call(kiln_client *client, const struct writer *writer, uint64_t *buffer, struct error *error);

/* Sends any descriptor ahead, and gives its label. */
uint64_t raw_send_file(kiln_client *client, int fd);

/* Registers any descriptor as a shared buffer of any size. */
bool raw_share(kiln_client *client, int fd, uint64_t size, uint64_t *buffer, struct error *error);

/* Writes one entry, if it fits, without reading any completion. */
bool raw_submit(kiln_client *client, uint16_t kind, uint16_t flags, const struct writer *body);

/* The body that runs the product. */
struct writer *raw_product(const struct product *product);

#endif
