"""Real checkpoints from the hub against eager torch. Tracing them takes a minute, so they need `--full`."""

import os

import pytest
import torch
import transformers

pytestmark = pytest.mark.skipif(
    not os.environ.get("KILN_TEST_FULL"), reason="real checkpoints run under ./run test --full"
)


def load(kind, name):
    try:
        return kind.from_pretrained(name).eval(), transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be fetched: {error}")


def test_gpt2(all_in_kiln):
    model, tokenizer = load(transformers.AutoModelForCausalLM, "openai-community/gpt2")
    prompt = tokenizer("The kiln was fired at dawn, and by evening the", return_tensors="pt")
    settings = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    logits, text = model(**prompt).logits, model.generate(**prompt, **settings)

    model.forward = torch.compile(model.forward, backend="kiln", fullgraph=True)
    torch.testing.assert_close(model(**prompt).logits, logits, atol=1e-3, rtol=0)
    assert torch.equal(model.generate(**prompt, **settings), text)
    graphs = all_in_kiln().graphs
    assert sum(graph.calls for graph in graphs) == 17
    assert sum(graph.uploads for graph in graphs) == len(list(model.parameters()))


def test_minilm(all_in_kiln):
    model, tokenizer = load(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    sentences = ["Clay.", "A glaze melts into glass as the kiln heats.", "Pots cool overnight."]
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    assert not batch["attention_mask"].all()
    actual = torch.compile(model, backend="kiln", fullgraph=True)(**batch)
    torch.testing.assert_close(actual.to_tuple(), model(**batch).to_tuple(), atol=2e-5, rtol=1e-4)
    all_in_kiln()
