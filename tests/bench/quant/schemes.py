"""Random quantized matrices on the GPU, and their values in f32."""

from dataclasses import dataclass

import torch
from bridge import View

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


@dataclass(frozen=True)
class Scheme:
    dtype: str
    block: tuple[int, int] | None = None
    scale: torch.dtype = torch.float32
    zero: torch.dtype | None = None


BF16 = Scheme("bf16")
FP8_ROWS = Scheme("e4m3", (1, 0))
FP8_GROUPS = Scheme("e4m3", (1, 128))
FP8_BLOCKS = Scheme("e4m3", (128, 128))
INT8_ROWS = Scheme("i8", (1, 0), torch.bfloat16)
INT4 = Scheme("u4", (1, 128), torch.bfloat16, torch.uint8)


def random_codes(dtype: str, shape: list[int]) -> torch.Tensor:
    if dtype in ("bf16", "e4m3"):
        values = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        return values.to(torch.float8_e4m3fn) if dtype == "e4m3" else values
    if dtype == "f32":  # exact in bf16, to which products round it
        return random_codes("bf16", shape).float()
    if dtype == "i8":
        return torch.randint(-128, 128, shape, device="cuda", dtype=torch.int8)
    return torch.randint(0, 256, [*shape[:-1], shape[-1] // 2], device="cuda", dtype=torch.uint8)


def unpack(dtype: str, codes: torch.Tensor) -> torch.Tensor:
    if dtype not in ("u4", "i4", "e2m1"):
        return codes.float()
    nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).int()
    if dtype == "e2m1":
        return torch.tensor(E2M1, device="cuda")[nibbles]
    return (nibbles if dtype == "u4" else (nibbles ^ 8) - 8).float()


class Matrix:
    """One matrix, or a stack of them. Scales and zeros differ from block to block."""

    def __init__(self, scheme: Scheme, *shape: int) -> None:
        self.scheme = scheme
        self.codes = random_codes(scheme.dtype, list(shape))
        self.numbers: dict[str, torch.Tensor] = {}
        if not scheme.block:
            return
        self.block = [size or whole for size, whole in zip(scheme.block, shape[-2:], strict=True)]
        blocks = [*shape[:-2], *(whole // size for size, whole in zip(self.block, shape[-2:], strict=True))]
        self.numbers["scale"] = ((torch.rand(blocks, device="cuda") + 0.5) / 16).to(scheme.scale)
        if scheme.zero:
            self.numbers["zero"] = (torch.rand(blocks, device="cuda") * 16).to(scheme.zero)

    def arguments(self, name: str, is_weights: bool = False) -> dict[str, object]:
        arguments: dict[str, object] = {name: View(self.codes, self.scheme.dtype, is_weights)}
        for kind, numbers in self.numbers.items():
            arguments[f"{name}_{kind}"] = View(numbers, is_weights=is_weights)
        if self.scheme.block:
            arguments[f"{name}_block"] = ",".join(map(str, self.scheme.block))
        return arguments

    def size(self) -> int:
        return int(self.codes.nbytes + sum(numbers.nbytes for numbers in self.numbers.values()))

    def values(self, index: int | slice = slice(None)) -> torch.Tensor:
        values = unpack(self.scheme.dtype, self.codes[index])
        spread = {
            kind: numbers[index]
            .float()
            .repeat_interleave(self.block[0], -2)
            .repeat_interleave(self.block[1], -1)
            for kind, numbers in self.numbers.items()
        }
        if "zero" in spread:
            values = values - spread["zero"]
        return values * spread["scale"] if spread else values
