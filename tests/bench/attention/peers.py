"""torch's attention kernels. Each gets contiguous keys, and only those inside the window."""

import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
import torch._inductor.config
from bridge import Side
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from .cell import Operands, Shape

CUDNN = {"cudnn": SDPBackend.CUDNN_ATTENTION}
EVERY_BACKEND = CUDNN | {"flash2": SDPBackend.FLASH_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}

torch._dynamo.config.recompile_limit = 256
compiled_flex = torch.compile(flex_attention, dynamic=False)


def attend(backend: SDPBackend, shape: Shape, mask: torch.Tensor | None, *qkv: torch.Tensor) -> torch.Tensor:
    is_square = shape.queries == shape.keys
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(
            *qkv,
            attn_mask=mask,
            is_causal=is_square and mask is None,
            enable_gqa=qkv[0].shape[1] != qkv[1].shape[1],
        )


def bottom_right_flash(*qkv: torch.Tensor) -> object:
    """What SDPA runs for a causal_lower_right bias."""
    return torch.ops.aten._scaled_dot_product_flash_attention(*qkv, is_causal=True)[0]


def is_served(call: Callable[[], object]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            call()
    except RuntimeError:
        return False
    return True


def sdpa_peers(sets: list[Operands], backends: dict[str, SDPBackend]) -> dict[str, Side]:
    """Those of the back ends that take the cell."""
    shape = sets[0].shape
    has_window = 0 < shape.window < shape.keys
    mask = None
    if shape.queries > 1 and (has_window or shape.queries != shape.keys):
        sees = shape.sees(torch.arange(shape.queries, device="cuda"))[:, shape.first_key // 16 * 16 :]
        mask = torch.zeros_like(sees, dtype=torch.bfloat16).masked_fill(~sees, -torch.inf)
    first_key = shape.keys - mask.shape[1] if mask is not None else shape.first_key
    inputs = [(q, k[:, :, first_key:], v[:, :, first_key:]) for q, k, v in map(Operands.by_head, sets)]
    peers: dict[str, Side] = {
        name: [partial(attend, backend, shape, mask, *qkv) for qkv in inputs]
        for name, backend in backends.items()
    }
    if "flash2" in peers and mask is not None and not has_window:
        peers["flash2"] = [partial(bottom_right_flash, *qkv) for qkv in inputs]
    return {name: side for name, side in peers.items() if is_served(side[0])}


def flex_peer(sets: list[Operands]) -> Side:
    shape = sets[0].shape
    cached, window = (
        torch.tensor(n, device="cuda") for n in (shape.keys - shape.queries, shape.window or shape.keys)
    )

    def sees(
        _batch: torch.Tensor, _head: torch.Tensor, query: torch.Tensor, key: torch.Tensor
    ) -> torch.Tensor:
        behind = query + cached - key
        return (behind >= 0) & (behind < window)

    blocks = create_block_mask(sees, None, None, shape.queries, shape.keys, device="cuda")
    return [
        partial(compiled_flex, *operands.by_head(), block_mask=blocks, enable_gqa=True) for operands in sets
    ]


def compile_flex(shape: Shape) -> None:
    torch._inductor.config.compile_threads = 1
    flex_peer([Operands(shape)])[0]()


def compile_flex_ahead(shapes: list[Shape]) -> None:
    """Each shape takes seconds to compile, so processes fill torch's cache side by side."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(compile_flex, shapes))
