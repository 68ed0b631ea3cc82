"""torch's fused inference ops, spelled out in ops that kiln has."""

import torch
import torch.nn.functional as functional
from torch import Tensor

KEY_PADDING_MASK = 1


def self_attention(qkv: Tensor, heads: int, mask: Tensor | None, mask_type: int | None) -> Tensor:
    """The mask hides a key wherever it is not 0."""
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == KEY_PADDING_MASK else mask) == 0
    return functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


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
        mixed = self_attention(functional.linear(x, qkv_weight, qkv_bias), heads, mask, mask_type)
        return functional.linear(mixed, out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, weight, bias in ((attend, norm1_weight, norm1_bias), (feed_forward, norm2_weight, norm2_bias)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


DECOMPOSITIONS = {torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer}
