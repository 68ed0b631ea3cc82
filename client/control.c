#include "client/client.h"
#include "protocol/clock.h"
#include "protocol/transport.h"

void control_start(struct control *control, kiln_client *client, const char *request, size_t field_count) {
    *control = (struct control){.client = client, .deadline = NO_DEADLINE};
    writer_init(&control->writer, client->message, LIMIT_REQUEST_BYTES);
    put_map(&control->writer, NULL, 2 + field_count);
    put_text(&control->writer, "request", request);
    put_uint(&control->writer, "after", client->submitted);
}

bool control_put_memfd(struct control *control, int fd) {
    kiln_client *client = control->client;
    char label[32];
    struct writer writer;
    writer_init(&writer, label, sizeof label);
    put_map(&writer, NULL, 1);
    put_uint(&writer, "memfd", ++client->descriptors_sent);
    put_uint(&control->writer, "memfd", client->descriptors_sent);
    if (packet_send(client->tenant_fd, &(struct packet){label, writer.size, {fd, -1}}, last_error()))
        return true;
    return last_error()->status == KILN_DISCONNECTED && client_lost(client);
}

bool control_call(struct control *control) {
    kiln_client *client = control->client;
    struct error *error = last_error();
    size_t size;
    if (!writer_finish(&control->writer, error))
        return false;
    if (!requester_call(&client->control, client->message, control->writer.size, client->message, &size,
                        control->deadline, error))
        return client->control.fd < 0 && client_lost(client);
    if (!message_open(&control->reply, client->message, size, error))
        return false;
    if (message_read_reply(&control->reply.data, &control->result, error))
        return true;
    control_end(control);
    /* A request that was waiting when the daemon ended the connection leaves the reason to the farewell. */
    return error->status == KILN_DISCONNECTED && client->segment->farewell_status && client_lost(client);
}

void control_end(struct control *control) {
    message_close(&control->reply);
}

bool control_run(struct control *control) {
    if (!control_call(control))
        return false;
    control_end(control);
    return true;
}
