/* kilnd_faulty is kilnd on a device that is lost at a given point. */
#ifndef KILN_TESTS_SYSTEM_FAULTY_H
#define KILN_TESTS_SYSTEM_FAULTY_H

enum {
    FAULTY_REFUSED_LAUNCH = 2, /* the queue refuses this launch, and the device is none the worse */
    FAULTY_LAST_LAUNCH = 4,    /* the device is lost once this one is queued */
    FAULTY_BUFFER_SIZE = 4242, /* or when a buffer of this size is zeroed */
};

#endif
