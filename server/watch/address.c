#include "server/watch/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool parse_host(char *host, in_port_t port, union address *address) {
    size_t length = strlen(host);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    return inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                     &address->v4.sin_addr) == 1;
}

bool address_parse(const char *what, const char *text, union address *address, struct error *error) {
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
    unsigned long port = strtoul(digits, NULL, 10);
    address_text host = "localhost";
    if (colon)
        snprintf(host, sizeof host, "%.*s", (int)(colon - text), text);
    return (*digits && !digits[strspn(digits, "0123456789")] && port <= UINT16_MAX &&
            parse_host(host, htons((uint16_t)port), address)) ||
           fail(error, KILN_INVALID_ARGUMENT,
                "%s is '%s'; it must be a port up to 65535, or an IP address and a port, such as "
                "0.0.0.0:9464 or [::1]:9464",
                what, text);
}

void address_format(const union address *address, address_text text) {
    char host[INET6_ADDRSTRLEN] = "";
    bool is_v6 = address->any.sa_family == AF_INET6;
    inet_ntop(address->any.sa_family, is_v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr,
              host, sizeof host);
    snprintf(text, sizeof(address_text), is_v6 ? "[%s]:%u" : "%s:%u", host,
             ntohs(is_v6 ? address->v6.sin6_port : address->v4.sin_port));
}
