"""Random matrices of GGUF's blocks on the GPU, decoded by torch."""

import torch
from bridge import BLOCKS, View

from .schemes import E2M1

# Where a block has its f16 numbers.
HALVES = {"q8_0": [0], "q4_0": [0], "q5_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208], "mxfp4": []}


def fields(raw: torch.Tensor, run: int, bits: int) -> torch.Tensor:
    """Each `run` bytes give a run of their lowest fields, then one of the next, and so on."""
    runs = raw.unflatten(1, (-1, 1, run))
    shifts = torch.arange(0, 8, bits, device=raw.device, dtype=torch.uint8)[:, None]
    return (runs >> shifts & (1 << bits) - 1).flatten(1).float()


def half(raw: torch.Tensor, start: int) -> torch.Tensor:
    return raw[:, start : start + 2].contiguous().view(torch.float16).float()


def with_offsets(raw: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    def factors(own: torch.Tensor, low: torch.Tensor) -> torch.Tensor:
        return torch.cat([own & 63, low | own >> 6 << 4], 1).repeat_interleave(32, 1)

    scales, offsets = factors(raw[:, 4:8], raw[:, 12:16] & 15), factors(raw[:, 8:12], raw[:, 12:16] >> 4)
    return half(raw, 0) * scales * codes - half(raw, 2) * offsets


def decode(dtype: str, raw: torch.Tensor) -> torch.Tensor:
    """A row of `raw` is one block."""
    match dtype:
        case "q8_0":
            return half(raw, 0) * raw[:, 2:].view(torch.int8)
        case "q4_0":
            return half(raw, 0) * (fields(raw[:, 2:], 16, 4) - 8)
        case "q5_0":
            return half(raw, 0) * (fields(raw[:, 6:], 16, 4) + 16 * fields(raw[:, 2:6], 1, 1) - 16)
        case "q4_k":
            return with_offsets(raw, fields(raw[:, 16:], 32, 4))
        case "q5_k":
            return with_offsets(raw, fields(raw[:, 48:], 32, 4) + 16 * fields(raw[:, 16:48], 32, 1))
        case "q6_k":
            codes = fields(raw[:, :128], 64, 4) + 16 * fields(raw[:, 128:192], 32, 2) - 32
            return half(raw, 208) * raw[:, 192:208].view(torch.int8).repeat_interleave(16, 1) * codes
    values = torch.tensor(E2M1, device=raw.device)[fields(raw[:, 1:], 16, 4).int()]
    return values * torch.exp2(raw[:, :1].float() - 127)


class BlockMatrix:
    """What the cells ask of a Matrix of weights."""

    def __init__(self, dtype: str, *shape: int) -> None:
        self.dtype = dtype
        elements, size = BLOCKS[dtype]
        self.codes = torch.randint(
            0, 256, [*shape[:-1], shape[-1] // elements * size], device="cuda", dtype=torch.uint8
        )
        raw = self.codes.view(-1, size)
        for start in HALVES[dtype]:
            numbers = (torch.rand(len(raw), 1, device="cuda") + 0.5) / 1024
            raw[:, start : start + 2] = numbers.half().view(torch.uint8)
        if dtype == "mxfp4":
            raw[:, 0] = raw[:, 0] % 4 + 120

    def arguments(self, name: str, is_weights: bool = False) -> dict[str, object]:
        return {name: View(self.codes, self.dtype, is_weights)}

    def size(self) -> int:
        return int(self.codes.nbytes)

    def values(self, index: int | slice = slice(None)) -> torch.Tensor:
        codes = self.codes[index]
        return decode(self.dtype, codes.view(-1, BLOCKS[self.dtype][1])).view(*codes.shape[:-1], -1)
