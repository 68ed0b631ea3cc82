"""Logits and tokens against transformers."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from kiln.generate import Architecture, ModelError, Sampling, Stream, load_weights, locate, open_checkpoint
from kiln.generate.command import main
from private_daemon import BUILD
from tiny_models import save_model

PROMPT = np.random.default_rng(0).integers(256, size=37).tolist()
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama3 rope, tied, sharded": (
        "llama",
        {"rope_parameters": LLAMA_3 | {"rope_theta": 500.0}, "tie_word_embeddings": True, "shard": "60KB"},
    ),
    "linear rope, biases, f16": (
        "llama",
        {
            "rope_parameters": {"rope_type": "linear", "factor": 4.0},
            "attention_bias": True,
            "mlp_bias": True,
            "dtype": torch.float16,
        },
    ),
    "qwen2 with a window, f32": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1, "dtype": torch.float32},
    ),
    "qwen3": ("qwen3", {"head_dim": 32}),
}


def load(client, folder, quantize=None):
    with open_checkpoint(Path(folder)) as checkpoint:
        return load_weights(client, checkpoint, quantize)


def compare(client, weights, reference, prompt, count, chunk):
    """The worst relative error of a step's logits."""
    stream = Stream(client, weights, len(prompt) + count, chunk, keep_logits=True)
    tokens, logits = list(prompt), []
    for step in range(count):
        tokens.append(stream.step(tokens[-1]) if step else stream.start(prompt))
        logits.append(stream.logits.copy())
        assert tokens[-1] == logits[-1].argmax()
    with torch.no_grad():
        expected = reference(torch.tensor([tokens[:-1]]), logits_to_keep=count).logits[0].numpy()
    return (np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_transformers(client, tmp_path, name):
    kind, changes = MODELS[name]
    reference = save_model(tmp_path, kind, **changes)
    assert ("shard" in changes) == (tmp_path / "model.safetensors.index.json").exists()
    weights = load(client, tmp_path)
    for chunk in (18, 64):  # the first leaves a last chunk of one row
        assert compare(client, weights, reference, PROMPT, 14, chunk) < (0.005 if "f16" in name else 0.04)


@pytest.mark.parametrize(("scheme", "step"), [("int4", 0.12), ("fp8", 0.04)])
def test_quantized_models_agree_with_their_dequantized_weights(client, tmp_path, monkeypatch, scheme, step):
    monkeypatch.setattr("kiln.generate.weights._PIECE", 3000)
    reference = save_model(tmp_path, "qwen2")
    weights = load(client, tmp_path, scheme)
    for name, entry in weights.layout.entries.items():
        if entry.scheme:
            parts = [weights.get(name, part) for part in ("q", "scale", "zero")]
            values = torch.from_dlpack(
                client.run("dequantize", *parts, block=(1, entry.scheme.group), out_dtype="f32")
            )
            for stored, rounded in zip(
                entry.parts, values.split([shape[0] for shape in entry.parts.values()]), strict=True
            ):
                exact = reference.get_parameter(stored)
                assert 0 < (rounded - exact).norm() / exact.norm() < step
                exact.copy_(rounded)
    assert compare(client, weights, reference, PROMPT, 5, 64) < 0.04
    assert load(client, tmp_path, scheme).was_resident


def test_weights_are_attached_until_the_file_changes(client, tmp_path):
    save_model(tmp_path, "llama")
    assert [load(client, tmp_path).was_resident for _ in range(2)] == [False, True]
    changed, file = save_model(tmp_path / "other", "llama", seed=1), tmp_path / "model.safetensors"
    before = file.stat()
    file.write_bytes((tmp_path / "other/model.safetensors").read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compare(client, load(client, tmp_path), changed, PROMPT, 1, 64) < 0.04


def test_a_stream_merges_and_can_be_used_again(client, tmp_path):
    save_model(tmp_path, "qwen3", head_dim=64)
    stream = Stream(client, load(client, tmp_path), len(PROMPT) + 11)
    assert stream.decode_program.describe()["merges"]
    greedy = list(stream.generate(PROMPT, 12))
    with pytest.raises(ModelError, match="full"):
        stream.step(0)
    assert list(itertools.islice(stream.generate(PROMPT, 12), 3)) == greedy[:3]  # leaves a run behind
    sampled = [list(stream.generate(PROMPT, 12, Sampling(2, seed=seed))) for seed in (1, 1, 2)]
    assert greedy != sampled[0] == sampled[1] != sampled[2]
    for only_the_best in (Sampling(2, top_k=1), Sampling(2, top_p=1e-6), Sampling(2, min_p=1)):
        assert list(stream.generate(PROMPT, 12, only_the_best)) == greedy
    assert list(stream.generate(PROMPT, 12, ends={greedy[5]})) == greedy[: greedy.index(greedy[5])]


def test_both_spellings_of_the_rope_settings_agree(tmp_path):
    save_model(tmp_path, "llama", rope_parameters=LLAMA_3 | {"rope_theta": 500.0})
    new = json.loads((tmp_path / "config.json").read_text())
    old = new | {"rope_parameters": None, "rope_scaling": LLAMA_3, "rope_theta": 500}
    assert Architecture.from_config(old) == Architecture.from_config(new)


def test_smollm2_agrees_with_transformers(daemon, client, capsys):
    if b"__asan_init" in (BUILD / "server/kilnd").read_bytes():
        pytest.skip("a real model takes minutes under the sanitizers")
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    try:
        folder = locate(name)
    except ModelError as failure:
        pytest.skip(str(failure))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    prompt = chat["input_ids"][0].tolist()
    expected = reference.generate(**chat, max_new_tokens=8, do_sample=False)[0, len(prompt) :]
    assert main([name, question, "--max-tokens=8", f"--socket={daemon.socket}"]) == 0
    assert capsys.readouterr().out == tokenizer.decode(expected, skip_special_tokens=True)
    assert "Paris" in tokenizer.decode(expected)
    assert compare(client, load(client, folder), reference, prompt, 8, 2048) < 0.05
