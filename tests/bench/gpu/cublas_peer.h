/* The peer: cuBLASLt at its best. */
#ifndef KILN_BENCH_GPU_CUBLAS_PEER_H
#define KILN_BENCH_GPU_CUBLAS_PEER_H

#include "tests/bench/gpu/replay.h"

size_t cublas_peer_version(void);

/* Times the library's first few suggestions for the cell, and returns the fastest that is right. */
struct replay cublas_peer_capture(const struct cell *cell, CUstream stream);

#endif
