"""Small random checkpoints, saved by transformers, with a tokenizer of single bytes."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

TEMPLATE = """{{ bos_token }}{% for message in messages %}
  [{{ message.role }}]{{ message.content }}
  {% endfor %}
{{ 'A:' if add_generation_prompt }}"""


def byte_tokenizer() -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({byte: at for at, byte in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 256)]
    )
    return tokenizer


def save_model(
    folder: Path, kind: str, dtype: Any = torch.bfloat16, shard: str = "1GB", seed: int = 0, **changes: Any
) -> Any:
    """Returns the same model in f32. Norms and biases are random too, so that leaving one out shows."""
    sizes = {"vocab_size": 257, "hidden_size": 64, "intermediate_size": 168, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 96}
    config = transformers.AutoConfig.for_model(kind, **sizes | {"eos_token_id": None} | changes)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, values in model.named_parameters():
        values.normal_("norm" in name, 0.3 if values.ndim == 1 else 0.15)
        values.copy_(values.to(dtype))
    stored = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    stored.load_state_dict(model.state_dict())
    stored.save_pretrained(folder, max_shard_size=shard)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(), bos_token="<s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    return model
