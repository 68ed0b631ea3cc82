/* Compiles only if the plugin's declarations agree with ggml's public headers. test_exec.py tries it. */
#include <ggml-backend.h>

#include "client/ggml/abi.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_FIELD(ours, field, theirs, their_field)                                                         \
    SAME(offsetof(struct ours, field), offsetof(struct theirs, their_field));                                \
    SAME(sizeof((struct ours *)0)->field, sizeof((struct theirs *)0)->their_field)
#define TENSOR_FIELD(field) SAME_FIELD(gg_tensor, field, ggml_tensor, field)
#define PROPERTY(field) SAME_FIELD(gg_properties, field, ggml_backend_dev_props, field)
#define CAPABILITY(field) SAME_FIELD(gg_properties, field, ggml_backend_dev_props, caps.field)
#define TYPE(name) SAME(GG_##name, GGML_TYPE_##name)

SAME(sizeof(struct gg_tensor), sizeof(struct ggml_tensor));
TENSOR_FIELD(type);
TENSOR_FIELD(buffer);
TENSOR_FIELD(ne);
TENSOR_FIELD(nb);
TENSOR_FIELD(op);
TENSOR_FIELD(op_params);
TENSOR_FIELD(flags);
TENSOR_FIELD(src);
TENSOR_FIELD(view_src);
TENSOR_FIELD(view_offs);
TENSOR_FIELD(data);
TENSOR_FIELD(name);
TENSOR_FIELD(extra);

SAME(sizeof(struct gg_properties), sizeof(struct ggml_backend_dev_props));
PROPERTY(name);
PROPERTY(description);
PROPERTY(memory_free);
PROPERTY(memory_total);
PROPERTY(type);
PROPERTY(device_id);
CAPABILITY(async);
CAPABILITY(host_buffer);
CAPABILITY(buffer_from_host_ptr);
CAPABILITY(events);

TYPE(F32);
TYPE(F16);
TYPE(BF16);
TYPE(I32);
TYPE(I64);
TYPE(Q8_0);
TYPE(Q4_0);
TYPE(Q5_0);
TYPE(Q4_K);
TYPE(Q5_K);
TYPE(Q6_K);
TYPE(MXFP4);

SAME(GG_DEVICE_GPU, GGML_BACKEND_DEVICE_TYPE_GPU);
SAME(GG_ALLOC_FAILED, GGML_STATUS_ALLOC_FAILED);
SAME(GG_FAILED, GGML_STATUS_FAILED);
SAME(GG_SUCCESS, GGML_STATUS_SUCCESS);
SAME(GG_USAGE_ANY, GGML_BACKEND_BUFFER_USAGE_ANY);
SAME(GG_USAGE_WEIGHTS, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
SAME(GG_USAGE_COMPUTE, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
SAME(GG_FLAG_OUTPUT, GGML_TENSOR_FLAG_OUTPUT);
SAME(GG_FLAG_COMPUTE, GGML_TENSOR_FLAG_COMPUTE);
SAME(GG_LOG_WARN, GGML_LOG_LEVEL_WARN);
SAME(GG_ROPE_NORMAL, GGML_ROPE_TYPE_NORMAL);
SAME(GG_ROPE_NEOX, GGML_ROPE_TYPE_NEOX);
