"""The attention ops on torch's SDPA, in f64: a reference that shares nothing with kiln.

It runs as a program of its own, since torch may be in another Python than the tests. Each line of input
names an .npz file of an op's operands and parameters. It replaces that file with the outputs, and prints
a line.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

Call = dict[str, Any]


def visible(call: Call, queries: int, keys: int) -> torch.Tensor:
    seen = torch.ones(queries, keys, dtype=torch.bool)
    if call.get("causal"):
        seen = seen.tril(keys - queries)
    if call.get("window"):
        seen = seen.triu(keys - queries - call["window"] + 1)
    if "block_indices" in call:
        listed = (call["block_indices"][..., None] == torch.arange(keys) // call["block"]).any(-2)
        seen = seen & listed.repeat_interleave(call["block"], dim=2)[:, :, :queries]
    return seen


def attend(call: Call, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Call:
    """All that SDPA lacks goes into its additive mask, and a sink is one more key with a value of zero."""
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    queries, keys = q.shape[2], k.shape[2]
    scale = call.get("scale", q.shape[3] ** -0.5)
    scores = scale * q @ k.repeat_interleave(q.shape[1] // k.shape[1], dim=1).mT
    bias = torch.zeros_like(scores) + call.get("mask", 0)
    if call.get("softcap"):
        bias += call["softcap"] * torch.tanh(scores / call["softcap"]) - scores
    if "alibi_slopes" in call:
        distance = (torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)).abs()
        bias -= call["alibi_slopes"][:, None, None] * distance
    bias = bias.masked_fill(~visible(call, queries, keys), -torch.inf)
    if "sinks" in call:
        k, v = (torch.nn.functional.pad(tensor, (0, 0, 0, 1)) for tensor in (k, v))
        scores = torch.nn.functional.pad(scores, (0, 1))
        bias = torch.cat([bias, call["sinks"][:, None, None].expand(*bias.shape[:3], 1)], dim=3)
    out = scaled_dot_product_attention(q, k, v, bias, scale=call.get("scale"), enable_gqa=True).transpose(
        1, 2
    )
    if "gate" in call:
        out = out * torch.sigmoid(call["gate"])
    return {"out": out, "lse": torch.logsumexp(scores + bias, dim=3)}


def with_rope(call: Call, q: torch.Tensor, k: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if "q_rope" not in call:
        return q, k
    k_rope = call["k_rope"] if call["k_rope"].dim() == 4 else call["k_rope"][:, :, None]
    return torch.cat([q, call["q_rope"]], dim=3), torch.cat([k, k_rope.expand(*k.shape[:3], -1)], dim=3)


def dense(call: Call) -> Call:
    q, k, v = call["q"], call.get("k"), call.get("v")
    if "w_uk" in call:
        c = call["x"] @ call["w_dkv"] if "x" in call else call["c"]
        k, v = ((c @ call[name]).unflatten(2, (q.shape[2], -1)) for name in ("w_uk", "w_uv"))
    return attend(call, *with_rope(call, q, k), v)


def one_sequence(call: Call, index: int) -> Call:
    """A sequence of a paged call, as a dense call."""
    own, keys = dict(call), int(call["kv_lens"][index])
    for name in {"k_cache", "v_cache", "c", "k_rope"} & call.keys():
        pages = call["block_table"][index, : -(-keys // call[name].shape[1])].long()
        own[name.removesuffix("_cache")] = call[name][pages].flatten(0, 1)[None, :keys]
    tokens = slice(*call["q_offsets"][index : index + 2]) if "q_offsets" in call else index
    for name in {"q", "q_rope"} & call.keys():
        own[name] = call[name][None, tokens]
    if "mask" in call:
        own["mask"] = call["mask"][..., tokens, :keys]
    return own


def paged(call: Call) -> Call:
    ragged = "q_offsets" in call
    parts = [dense({"causal": ragged} | one_sequence(call, index)) for index in range(len(call["kv_lens"]))]
    if not ragged:
        return {name: torch.cat([part[name] for part in parts]) for name in ("out", "lse")}
    return {
        name: torch.cat([part[name][0] for part in parts], axis) for axis, name in enumerate(("out", "lse"))
    }


def main() -> None:
    torch.set_num_threads(1)
    for line in sys.stdin:
        path = line.removesuffix("\n")
        with np.load(path) as arrays:
            call = {name: torch.from_numpy(a) if a.ndim else a.item() for name, a in arrays.items()}
        outputs = paged(call) if "block_table" in call else dense(call)
        np.savez(path, **{name: tensor.numpy() for name, tensor in outputs.items()})
        print("done", flush=True)


if __name__ == "__main__":
    main()
