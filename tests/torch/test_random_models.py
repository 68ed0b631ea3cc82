"""Small, randomly initialised models from transformers against eager torch."""

import pytest
import torch
import transformers

# Weights large enough that attention and positions matter to the result.
SMALL = {
    "vocab_size": 97,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}


def padded_batch(left):
    ids, mask = torch.randint(2, 97, (2, 7)), torch.ones(2, 7, dtype=torch.long)
    mask[1, slice(3) if left else slice(4, None)] = 0
    return {"input_ids": ids, "attention_mask": mask}


def llama(layers):
    config = transformers.LlamaConfig(**SMALL, **LAYERS, num_key_value_heads=2, num_hidden_layers=layers)
    return transformers.LlamaForCausalLM(config).eval()


def generates_alike(model, **settings):
    settings |= padded_batch(left=True) | {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**settings, max_new_tokens=5)
    model.forward = torch.compile(model.forward, backend="kiln", fullgraph=True)
    actual = model.generate(**settings, max_new_tokens=5)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-4, rtol=1e-4)
    assert torch.equal(actual.sequences, expected.sequences)


def test_gpt2_generates(all_in_kiln):
    config = transformers.GPT2Config(**SMALL, n_embd=32, n_head=4, n_layer=1, n_positions=32)
    generates_alike(transformers.GPT2LMHeadModel(config).eval())
    graphs = all_in_kiln().graphs
    assert sum(graph.calls for graph in graphs) == 5
    assert [graph.uploads for graph in graphs] == [16] + [0] * (len(graphs) - 1)
    assert all(graph.kiln_ops["gelu_tanh"] == 1 for graph in graphs)


def test_llama_generates_with_a_static_cache(all_in_kiln):
    with torch.inference_mode():
        generates_alike(llama(2), cache_implementation="static")
    decode = all_in_kiln().graphs[-1]
    assert (decode.calls, decode.recordings, decode.kiln_ops["rms_norm"]) == (4, 1, 5)


def test_llama_in_bf16(all_in_kiln):
    model, batch = llama(1).bfloat16(), padded_batch(left=True)
    actual = torch.compile(model, backend="kiln")(**batch).logits
    torch.testing.assert_close(actual, model(**batch).logits, atol=0.1, rtol=0.02)
    assert all_in_kiln().graphs[0].kiln_ops["attention"] == 1


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_bert_with_gradients_enabled(all_in_kiln, attention):
    config = transformers.BertConfig(**SMALL, **LAYERS, num_hidden_layers=1, attn_implementation=attention)
    model, batch = transformers.BertModel(config).eval(), padded_batch(left=False)
    with torch.enable_grad():
        actual = torch.compile(model, backend="kiln")(**batch)
    torch.testing.assert_close(actual.to_tuple(), model(**batch).to_tuple(), atol=1e-4, rtol=1e-4)
    all_in_kiln()
