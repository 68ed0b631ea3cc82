/* The shared segment of protocol 1, as docs/protocol.md gives it. It compiles only while that holds. */
#include "protocol/ring.h"
#include "protocol/values.h"
#include "tests/abi/pins.h"

#define PLACE(owner, field, offset, size)                                                                    \
    OFFSET(struct owner, field, offset);                                                                     \
    SIZE(((struct owner *)0)->field, size)

VALUE(RING_BYTES, 65536);
VALUE(RING_ALIGNMENT, 8);
VALUE(ENTRY_JOB, 1);
VALUE(ENTRY_COMPLETION, 2);
VALUE(ENTRY_RUN, 3);
VALUE(ENTRY_TEMPORARY, 4);
VALUE(ENTRY_CHAIN, 1);
VALUE(ENTRY_DEADLINE, 2);
VALUE(FIRST_TEMPORARY_ID, 0x4000000000000000);

SIZE(struct entry_header, 8);
PLACE(entry_header, size, 0, 4);
PLACE(entry_header, kind, 4, 2);
PLACE(entry_header, flags, 6, 2);

PLACE(run_entry, program, 0, 8);
PLACE(run_entry, rows, 8, 8);

PLACE(completion, job, 0, 8);
PLACE(completion, status, 8, 4);
PLACE(completion, message_size, 12, 4);
PLACE(completion, message, 16, 480);

PLACE(ring_state, written, 0, 8);
PLACE(ring_state, read, 64, 8);
PLACE(ring_state, reader_sleeping, 128, 4);
PLACE(ring_state, writer_sleeping, 132, 4);

SIZE(struct ring_segment, 135168);
PLACE(ring_segment, submissions, 0, 192);
PLACE(ring_segment, completions, 192, 192);
PLACE(ring_segment, farewell_status, 384, 4);
PLACE(ring_segment, farewell, 388, 480);
PLACE(ring_segment, opened_ns, 896, 8);
PLACE(ring_segment, spin_advice_us, 904, 4);
PLACE(ring_segment, cancellations.count, 960, 4);
PLACE(ring_segment, cancellations.bits, 968, 2048);
PLACE(ring_segment, submission_data, 4096, 65536);
PLACE(ring_segment, completion_data, 69632, 65536);
