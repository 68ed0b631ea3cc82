#include "tests/system/raw.h"

#include <poll.h>
#include <sys/socket.h>

struct writer *raw_map(size_t pairs) {
    static char data[2 * LIMIT_REQUEST_BYTES];
    static struct writer writer;
    writer_init(&writer, data, sizeof data);
    put_map(&writer, NULL, pairs);
    return &writer;
}

struct writer *raw_request(const char *name, size_t pairs) {
    struct writer *writer = raw_map(pairs + 1);
    put_text(writer, "request", name);
    return writer;
}

bool raw_verdict(const void *reply, size_t size, uint64_t *buffer, struct error *error) {
    msgpack_unpacked message;
    const msgpack_object *result = NULL;
    ck_assert_msg(message_open(&message, reply, size, error), "%s", error->message);
    bool accepted = message_read_reply(&message.data, &result, error) &&
                    (!buffer || message_read(result, error, REQUIRED("buffer", FIELD_UINT, buffer)));
    message_close(&message);
    return accepted;
}

int raw_dial(const struct kilnd *daemon) {
    struct error error;
    int fd = -1;
    assert_passes(
        socket_connect(daemon->dir, TENANT_SOCKET, SOCK_SEQPACKET, deadline_after(60000), &fd, &error));
    return fd;
}

bool raw_greet(const struct kilnd *daemon, uint64_t oldest, uint64_t newest, size_t cut, struct packet *reply,
               struct error *error) {
    int fd = raw_dial(daemon);
    struct writer *writer = raw_map(2);
    put_uint(writer, "min_protocol", oldest);
    put_uint(writer, "max_protocol", newest);
    return packet_send(fd, &(struct packet){writer->data, writer->size - cut, {-1, -1}}, error) &&
           socket_wait(fd, POLLIN, NO_DEADLINE, error) && packet_receive(fd, reply, error) &&
           raw_verdict(reply->data, reply->size, NULL, error);
}

bool raw_call(kiln_client *client, const struct writer *writer, uint64_t *buffer, struct error *error) {
    size_t size;
    return requester_call(&client->control, writer->data, writer->size, client->message, &size, NO_DEADLINE,
                          error) &&
           raw_verdict(client->message, size, buffer, error);
}

uint64_t raw_send_file(kiln_client *client, int fd) {
    struct error error;
    struct writer *writer = raw_map(1);
    put_uint(writer, "memfd", ++client->descriptors_sent);
    ck_assert(packet_send(client->tenant_fd, &(struct packet){writer->data, writer->size, {fd, fd}}, &error));
    return client->descriptors_sent;
}

bool raw_share(kiln_client *client, int fd, uint64_t size, uint64_t *buffer, struct error *error) {
    uint64_t label = raw_send_file(client, fd);
    struct writer *writer = raw_request("create", 3);
    put_text(writer, "kind", "shared");
    put_uint(writer, "size", size);
    put_uint(writer, "memfd", label);
    return raw_call(client, writer, buffer, error);
}

bool raw_submit(kiln_client *client, uint16_t kind, uint16_t flags, const struct writer *body) {
    if (ring_write(&client->submissions, (struct entry_header){(uint32_t)body->size, kind, flags},
                   body->data) != RING_DONE)
        return false;
    client->submitted++;
    if (ring_must_wake_reader(&client->submissions))
        bell_ring(client->bell_fd);
    return true;
}

struct writer *raw_product(const struct product *product) {
    struct writer *writer = raw_map(2);
    struct error error;
    put_text(writer, "op", "linear");
    put_map(writer, "operands", 3);
    assert_passes(put_view(writer, "x", &product->a, &error) && put_view(writer, "w", &product->w, &error) &&
                  put_view(writer, "out", &product->out, &error));
    return writer;
}
