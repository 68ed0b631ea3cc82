/* The CUDA kernels of kilnd_rogue. */
extern "C" __global__ void rogue_fault() {
    *reinterpret_cast<volatile int *>(256) = 1;
}

extern "C" __global__ void rogue_hang() {
    for (;;)
        __nanosleep(1000);
}
