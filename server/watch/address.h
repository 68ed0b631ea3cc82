/* The address of a TCP listener, as text. Names are not looked up. */
#ifndef KILN_SERVER_WATCH_ADDRESS_H
#define KILN_SERVER_WATCH_ADDRESS_H

#include <netinet/in.h>

#include "protocol/error.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

typedef char address_text[INET6_ADDRSTRLEN + sizeof "[]:65535"];

/* "PORT" and "localhost:PORT" mean 127.0.0.1. The others are "IPV4:PORT" and "[IPV6]:PORT". `what` names it
 * in the message. */
bool address_parse(const char *what, const char *text, union address *address, struct error *error);

void address_format(const union address *address, address_text text);

#endif
