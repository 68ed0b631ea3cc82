"""transformers, in a process of its own, so that kiln's client never opens the GPU."""

import copy
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from models import workload
from models.random_model import CONFIGS, random_checkpoint, random_prompt, values_of
from models.worker import serve

Answer = Callable[[Any], object]


def _random_model(shape: str, device: str, attention: str = "sdpa") -> Any:
    config = transformers.AutoConfig.for_model(**copy.deepcopy(CONFIGS[shape]))
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation=attention
        ).eval()


def _decoder(model: Any, prompt: list[int], steps: int, cache: Any = None) -> Callable[[], float]:
    """Gives tokens/s without the prompt's time. With a static cache on a GPU, `generate` compiles."""
    tokens = torch.tensor([prompt], device=model.device)
    options = {"attention_mask": torch.ones_like(tokens), "do_sample": False, "pad_token_id": 0}
    model.generation_config.eos_token_id = None

    def seconds(count: int) -> float:
        if cache is not None:
            cache.reset()
        start = time.perf_counter()
        model.generate(tokens, max_new_tokens=count, past_key_values=cache, **options).cpu()
        return time.perf_counter() - start

    for _ in range(2):
        seconds(4)
    return lambda: steps / (seconds(steps + 1) - seconds(1))


def decode(shape: str, device: str) -> Answer:
    model, prompt = _random_model(shape, device), random_prompt(shape, workload.DECODE_PROMPT)
    # One cache for all calls, since graphs would be recorded again for each new one.
    cache = transformers.StaticCache(model.config, max_cache_len=len(prompt) + workload.DECODE_STEPS)
    rate = _decoder(model, prompt, workload.DECODE_STEPS, cache)
    return lambda _: rate()


def prefill(shape: str, device: str) -> Answer:
    # Compiled, "sdpa" is given a whole mask. Under a name with no mask of its own it takes the causal kernel.
    transformers.AttentionInterface.register("causal", sdpa_attention_forward)
    model = _random_model(shape, device, "causal")
    tokens = torch.tensor([random_prompt(shape, workload.PREFILL_TOKENS)], device=device)
    compiled = torch.compile(
        lambda: model(tokens, use_cache=False, logits_to_keep=1).logits.argmax(), mode="reduce-overhead"
    )
    workload.median_seconds(lambda: compiled().item(), 4)
    return lambda rounds: workload.median_seconds(lambda: compiled().item(), rounds)


def logits(shape: str, device: str) -> Answer:
    """Saves the logits of a sequence's last tokens, on kiln's random weights, in bf16 and in f32."""
    model = _random_model(shape, device)
    for name, stored in random_checkpoint(shape).tensors.items():
        model.get_parameter(name).copy_(
            torch.from_numpy(values_of(stored).view(np.int16)).view(torch.bfloat16)
        )

    def save(question: Any) -> None:
        tokens = torch.tensor([question["tokens"]], device=device)
        both = [model(tokens).logits, model.float()(tokens).logits]
        np.save(
            question["path"],
            torch.cat([each[:, -question["count"] :].float() for each in both]).cpu().numpy(),
        )

    return save


def smol(folder: str, _device: str) -> Answer:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    prompt = random_prompt("135m", workload.SMOL_PROMPT)
    rates = {
        name: _decoder(
            transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype),
            prompt,
            workload.SMOL_STEPS,
        )
        for name, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16), ("f16", torch.float16)]
    }
    return lambda _: {name: rate() for name, rate in rates.items()}


def main(task: str, subject: str, device: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        serve({each.__name__: each for each in (decode, prefill, logits, smol)}[task](subject, device))
