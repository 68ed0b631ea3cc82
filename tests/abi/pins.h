/* Assertions about the public headers, which fail the build. Offsets are those of 64-bit Linux. */
#ifndef KILN_TESTS_ABI_PINS_H
#define KILN_TESTS_ABI_PINS_H

#include "kiln.h"

#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")
#define SIZE(type, size) _Static_assert(sizeof(type) == (size), "the size of " #type " has changed")
#define GROWS_FROM(type, size) _Static_assert(sizeof(type) >= (size), #type " has shrunk")
#define TYPE(name, type)                                                                                     \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), type), #name " has another type")
#define OFFSET(owner, field, offset)                                                                         \
    _Static_assert(offsetof(owner, field) == (offset), #owner "." #field " has moved")
#define FIELD(owner, field, offset, type)                                                                    \
    OFFSET(owner, field, offset);                                                                            \
    TYPE(((owner *)0)->field, type)

#endif
