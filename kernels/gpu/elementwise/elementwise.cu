// One object, since each costs a compiler's start for every target and a load when the daemon starts.
#include "kernels/gpu/elementwise/aligned.h"
#include "kernels/gpu/elementwise/rope.h"
#include "kernels/gpu/elementwise/strided.h"

KERNEL(elementwise_f16, ELEMENTWISE_THREADS, 10, elementwise_args, stream_pieces<HalvesPiece<KILN_F16>>)
KERNEL(elementwise_bf16, ELEMENTWISE_THREADS, 10, elementwise_args, stream_pieces<HalvesPiece<KILN_BF16>>)
KERNEL(elementwise_move, ELEMENTWISE_THREADS, 10, elementwise_args, stream_pieces<MovedPiece>)
KERNEL(elementwise_floats, ELEMENTWISE_THREADS, 8, elementwise_args, walk_pieces<false>)
KERNEL(elementwise_integers, ELEMENTWISE_THREADS, 8, elementwise_args, walk_pieces<true>)
KERNEL(rope_f16, ROPE_THREADS, 5, rope_args, turn_heads<AlignedPairs<KILN_F16>>)
KERNEL(rope_bf16, ROPE_THREADS, 5, rope_args, turn_heads<AlignedPairs<KILN_BF16>>)
KERNEL(rope_strided, ROPE_THREADS, 8, rope_args, turn_heads<StridedPair>)
