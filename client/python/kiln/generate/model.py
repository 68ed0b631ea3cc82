"""The transformer as a kiln program. Prefill and decode are two recordings of the same code."""

from typing import NamedTuple

import kiln
from kiln import ROWS, Tensor
from kiln.generate.weights import Weights


class Inputs(NamedTuple):
    """What changes from run to run. All of it is in shared memory, where the client writes it directly."""

    tokens: Tensor  # [ROWS]
    positions: Tensor  # [ROWS]
    slots: Tensor  # [ROWS]: where each token's key and value go in the cache
    block_table: Tensor  # [1, pages]
    q_offsets: Tensor  # [2]: 0, and the number of rows
    kv_lens: Tensor  # [1]: the tokens so far, these rows included


class Transformer:
    """Records into `program`. Each call's result is a temporary, whose memory the daemon plans."""

    def __init__(self, program: kiln.Program, weights: Weights, inputs: Inputs, cache: Tensor) -> None:
        self.add = program.add
        self.weights = weights
        self.model = weights.architecture
        self.inputs = inputs
        self.cache = cache  # [layers, 2, pages, page, kv_heads, head_size]
        self.frequencies = weights.view(weights.layout.frequencies)

    def hidden_states(self) -> Tensor:
        """[ROWS, hidden], after the last norm."""
        residual = self.add("embedding", self.weights.get("embedding"), self.inputs.tokens)
        x = self.norm("0.attention_norm", residual)
        for layer in range(self.model.layers):
            x, residual = self.add_and_norm(f"{layer}.mlp_norm", self.attention(layer, x), residual)
            following = f"{layer + 1}.attention_norm" if layer + 1 < self.model.layers else "norm"
            x, residual = self.add_and_norm(following, self.mlp(layer, x), residual)
        return x

    def logits(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        name = "head" if "head" in self.weights.layout.entries else "embedding"
        return self.linear(name, x, out=out, out_dtype="f32")

    def attention(self, layer: int, x: Tensor) -> Tensor:
        model, inputs = self.model, self.inputs
        heads = self.linear(f"{layer}.qkv", x).reshape(ROWS, -1, model.head_size)
        keys_end = model.heads + model.kv_heads
        q, k, v = heads[:, : model.heads], heads[:, model.heads : keys_end], heads[:, keys_end:]
        if model.qk_norm:
            q, k = self.norm(f"{layer}.q_norm", q), self.norm(f"{layer}.k_norm", k)
        k_cache, v_cache = self.cache[layer, 0], self.cache[layer, 1]
        # In a run of one row, the daemon makes one kernel of these four consecutive ops.
        q = self.add("rope", q, inputs.positions, self.frequencies)
        k = self.add("rope", k, inputs.positions, self.frequencies)
        self.add("kv_append", k, v, inputs.slots, k_cache=k_cache, v_cache=v_cache)
        pages = inputs.block_table, inputs.q_offsets, inputs.kv_lens
        mixed = self.add("paged_attention", q, k_cache, v_cache, *pages, window=model.windows[layer])
        return self.linear(f"{layer}.o", mixed.reshape(ROWS, -1))

    def mlp(self, layer: int, x: Tensor) -> Tensor:
        both, half = self.linear(f"{layer}.gate_up", x), self.model.intermediate
        return self.linear(f"{layer}.down", self.add("gated_act", both[:, :half], both[:, half:]))

    def norm(self, name: str, x: Tensor) -> Tensor:
        normed: Tensor = self.add("rms_norm", x, self.weights.get(name), eps=self.model.eps)
        return normed

    def add_and_norm(self, name: str, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        normed, total = self.add(
            "rms_norm", x, self.weights.get(name), residual, sum=kiln.NEW, eps=self.model.eps
        )
        return normed, total

    def linear(self, name: str, x: Tensor, **options: object) -> Tensor:
        get, scheme = self.weights.get, self.weights.layout.entries[name].scheme
        if scheme:
            options |= {
                "b_scale": get(name, "scale"),
                "b_zero": get(name, "zero"),
                "b_block": (1, scheme.group),
            }
            out: Tensor = self.add("gemm_quant", a=x, b=get(name), bias=get(f"{name}_bias"), **options)
        else:
            out = self.add("linear", x, get(name), bias=get(f"{name}_bias"), **options)
        return out
