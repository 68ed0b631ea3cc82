/* What the GPU back end needs of a vendor's driver, which is loaded at run time. */
#ifndef KILN_GPU_DRIVER_H
#define KILN_GPU_DRIVER_H

#include "kernels/core/device.h"
#include "kernels/gpu/kernel_args.h"

struct amd_arch;
struct gpu_stream;
struct gpu_module;
struct gpu_function;
struct gpu_executable;

/* The steps of opening a GPU. */
enum gpu_stage {
    GPU_LOADING, /* the driver's library, which must be new enough */
    GPU_STARTING,
    GPU_CHOOSING, /* the device by its index */
    GPU_MATCHING, /* its architecture with those that kiln knows */
    GPU_OPENING,
    GPU_STAGES
};

struct gpu_facts {
    enum gpu_stage stage; /* that opening reached; like the count, it is set after a failure too */
    int device_count;
    char object_suffix[32]; /* of the code objects that it runs: "sm_90.cubin" */
    bool has_wgmma;
    const struct amd_arch *amd; /* NULL for NVIDIA */
};

/* How a kernel is launched, in one dimension. */
struct gpu_geometry {
    struct gpu_function *function;
    uint32_t blocks, threads;
    uint32_t cluster; /* blocks in a cluster; 1 for none */
    uint32_t shared_bytes;
};

enum {
    TENSOR_MAP_RANK = 4
};

enum tensor_map_swizzle {
    SWIZZLE_128_BYTES,
    SWIZZLE_64_BYTES,
    SWIZZLE_32_BYTES,
    SWIZZLE_NONE
};

/* Innermost axis first. A box is box_cols x box_rows x box_layers x box_stacks, each at most 256, and its
 * lines are a multiple of 16 bytes and no longer than the swizzle. */
struct tensor_map_spec {
    uint64_t address;
    uint64_t sizes[TENSOR_MAP_RANK];
    uint64_t byte_strides[TENSOR_MAP_RANK - 1];
    uint32_t box_rows;
    uint32_t box_cols;      /* 0 for 128 bytes' worth */
    uint32_t box_layers;    /* 0 for 1 */
    uint32_t box_stacks;    /* 0 for 1 */
    uint32_t element_bytes; /* 1, 2 or 4; 0 for 2 */
    enum tensor_map_swizzle swizzle;
};

/* A driver serves one device in a process. Calls return its own code, 0 for success, and may come from any
 * thread that has called bind_thread. */
struct gpu_driver {
    /* Fills the device's info, but for its spec. Fails with KILN_NO_DEVICE. */
    bool (*open)(int index, struct device_info *info, struct gpu_facts *facts, struct error *error);
    void (*close)(void);
    int (*bind_thread)(void);
    const char *(*describe)(int code);
    int out_of_memory, not_ready; /* its codes for these */
    /* write_word is then a kernel, which cannot start while persistent ones hold every register. */
    bool writes_words_by_kernel;

    int (*allocate)(uint64_t *address, size_t size);
    int (*free)(uint64_t address);
    /* Host memory that the device reaches at the same address. */
    int (*allocate_pinned)(void **pinned, size_t size);
    int (*free_pinned)(void *pinned);
    /* NULL unless maps_host_memory can be set. */
    int (*map_host)(uint64_t *address, void *host, size_t size);
    int (*unmap_host)(void *host);

    int (*create_stream)(struct gpu_stream **stream, bool urgent);
    int (*destroy_stream)(struct gpu_stream *stream);
    int (*query_stream)(struct gpu_stream *stream);
    int (*synchronize)(struct gpu_stream *stream);
    int (*fill)(uint64_t address, unsigned char byte, size_t size, struct gpu_stream *stream);
    int (*copy_to_device)(uint64_t address, const void *data, size_t size, struct gpu_stream *stream);
    int (*copy_to_host)(void *data, uint64_t address, size_t size, struct gpu_stream *stream);
    /* Lands after everything that the stream wrote before. */
    int (*write_word)(struct gpu_stream *stream, uint64_t address, uint32_t value);

    int (*load_module)(struct gpu_module **module, const char *path);
    int (*unload_module)(struct gpu_module *module);
    int (*find_function)(struct gpu_function **function, struct gpu_module *module, const char *name);
    /* How many clusters of this geometry the whole device holds at once. */
    int (*count_resident)(int *clusters, const struct gpu_geometry *geometry);
    /* With `early`, a device that can starts the kernel before the one ahead ends, and it waits by itself. */
    int (*launch)(const struct gpu_geometry *geometry, void **arguments, bool early,
                  struct gpu_stream *stream);
    /* Launches on the stream between these two do not run, but make up a graph. */
    int (*begin_recording)(struct gpu_stream *stream);
    int (*end_recording)(struct gpu_stream *stream, struct gpu_executable **executable);
    int (*launch_executable)(struct gpu_executable *executable, struct gpu_stream *stream);
    int (*destroy_executable)(struct gpu_executable *executable);
    /* NULL unless has_wgmma can be set. */
    int (*encode_tensor_map)(struct tensor_map *map, const struct tensor_map_spec *spec);
};

extern const struct gpu_driver CUDA_DRIVER, HIP_DRIVER;

#endif
