"""torch's fused inference ops, spelled out in ops that kiln has."""

import torch
import torch.nn.functional as functional
from torch import Tensor

KEY_PADDING_MASK = 1


def visible_keys(mask: Tensor | None, mask_type: int | None) -> Tensor | None:
    """These ops hide a key wherever their mask is not 0."""
    if mask is None:
        return None
    return (mask[:, None, None] if mask_type == KEY_PADDING_MASK else mask) == 0


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What nn.MultiheadAttention calls when no gradient is needed."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    visible, weights = visible_keys(mask, mask_type), None
    if need_weights:
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = (scores if visible is None else scores.masked_fill(~visible, -torch.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, visible)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm1_weight: Tensor,
    norm1_bias: Tensor,
    norm2_weight: Tensor,
    norm2_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """What nn.TransformerEncoderLayer calls when no gradient is needed."""

    def attend(x: Tensor) -> Tensor:
        projections = qkv_weight, qkv_bias, out_weight, out_bias
        return multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, weight, bias in ((attend, norm1_weight, norm1_bias), (feed_forward, norm2_weight, norm2_bias)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
}
