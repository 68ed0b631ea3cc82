// clang narrows to bf16 by this call, which libgcc has only from version 13 on.
#include "protocol/half.h"

extern "C" __bf16 __truncsfbf2(float value) {
    return __builtin_bit_cast(__bf16, bf16_from_f32(value));
}
