/* The protocol's limits. Input past one is refused before any work is done on it. */
#ifndef KILN_PROTOCOL_BOUNDS_H
#define KILN_PROTOCOL_BOUNDS_H

enum {
    /* Any message */
    LIMIT_DEPTH = 16,       /* of nested maps and arrays */
    LIMIT_VALUES = 16384,   /* keys and containers included */
    LIMIT_NAME_BYTES = 63,  /* of an op, operand, parameter or request */
    LIMIT_TEXT_BYTES = 255, /* of a parameter's text */
    LIMIT_LIST_ITEMS = 64,  /* of a parameter's list */

    /* Whole messages */
    LIMIT_PACKET_BYTES = 1024, /* on tenant.sock */
    LIMIT_JOB_BYTES = 8 << 10, /* the body of a ring entry */
    LIMIT_REQUEST_BYTES = 64 << 10,
    LIMIT_REPLY_BYTES = 256 << 10,

    /* The data of one read or write */
    LIMIT_INLINE_BYTES = 32 << 10,  /* inside the message */
    LIMIT_PIECE_BYTES = 8 << 20,    /* in a memfd */
    LIMIT_UPLOAD_BYTES = 256 << 20, /* of weights from a file */

    /* One program */
    LIMIT_PROGRAM_OPS = 8192,
    LIMIT_PROGRAM_TEMPORARIES = 8192,
    LIMIT_PROGRAM_ROWS = 1 << 24,
    LIMIT_RECORDING_BYTES = 8 << 20,

    /* One connection's programs */
    LIMIT_CONNECTION_PROGRAMS = 1024,
    LIMIT_CONNECTION_OPS = 32768,

    LIMIT_GREETING_MS = 5000,      /* from connecting to greeting */
    LIMIT_SHARED_BUFFERS = 32768,  /* in all: each is a mapping, and Linux allows a process 65530 */
    LIMIT_PUBLISHED_NAMES = 16384, /* by one tenant */
    LIMIT_PUBLIC_PEERS = 128,      /* on control.sock at once */
};

#endif
