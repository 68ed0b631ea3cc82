/* Compile-time comparisons of our declarations with a vendor's. Include it after the vendor's header. */
#ifndef KILN_TESTS_ABI_CHECK_H
#define KILN_TESTS_ABI_CHECK_H

#include <stddef.h>

#pragma GCC diagnostic error "-Wcast-function-type"
#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#pragma GCC diagnostic error "-Wpointer-sign"
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours " is not " #theirs)
#define SAME_LAYOUT(ours, theirs)                                                                            \
    SAME(sizeof(ours), sizeof(theirs));                                                                      \
    SAME(_Alignof(ours), _Alignof(theirs))
#define SAME_PLACE(ours, our_field, theirs, their_field)                                                     \
    SAME(offsetof(ours, our_field), offsetof(theirs, their_field))
#define SAME_FIELD(ours, our_field, theirs, their_field)                                                     \
    SAME_PLACE(ours, our_field, theirs, their_field);                                                        \
    SAME(sizeof(__typeof__(((ours *)0)->our_field)), sizeof(__typeof__(((theirs *)0)->their_field)))

/* A value of each type, for up to 12. */
#define VALUES(...) VALUES_BY_COUNT(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(__VA_ARGS__)
#define VALUES_BY_COUNT(a, b, c, d, e, f, g, h, i, j, k, l, count, ...) VALUES_##count
#define VALUES_1(type) ((type)0)
#define VALUES_2(type, ...) VALUES_1(type), VALUES_1(__VA_ARGS__)
#define VALUES_3(type, ...) VALUES_1(type), VALUES_2(__VA_ARGS__)
#define VALUES_4(type, ...) VALUES_1(type), VALUES_3(__VA_ARGS__)
#define VALUES_5(type, ...) VALUES_1(type), VALUES_4(__VA_ARGS__)
#define VALUES_6(type, ...) VALUES_1(type), VALUES_5(__VA_ARGS__)
#define VALUES_7(type, ...) VALUES_1(type), VALUES_6(__VA_ARGS__)
#define VALUES_8(type, ...) VALUES_1(type), VALUES_7(__VA_ARGS__)
#define VALUES_9(type, ...) VALUES_1(type), VALUES_8(__VA_ARGS__)
#define VALUES_10(type, ...) VALUES_1(type), VALUES_9(__VA_ARGS__)
#define VALUES_11(type, ...) VALUES_1(type), VALUES_10(__VA_ARGS__)
#define VALUES_12(type, ...) VALUES_1(type), VALUES_11(__VA_ARGS__)

#define CALL(function, ...) function(__VA_ARGS__)

/* For an X(symbol, parameters) list. The cast compares the number, kinds and widths of the parameters and the
 * result. The call, which is never made, compares what the pointers point to. */
// NOLINTBEGIN(bugprone-macro-parentheses): declarators
#define SAME_FUNCTION(symbol, parameters)                                                                    \
    SAME(sizeof((int(*) parameters)symbol), sizeof(void *));                                                 \
    SAME(sizeof(__typeof__(CALL(symbol, VALUES parameters))), sizeof(int));
// NOLINTEND(bugprone-macro-parentheses)

#endif
