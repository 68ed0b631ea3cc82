"""kiln-generate as its user meets it."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers
from kiln.generate import Stream, load_weights, open_checkpoint
from kiln.generate.command import main
from kiln.generate.text import apply_chat_template, printable, stream_text
from kiln.generate.vocabulary import Vocabulary, open_tokenizer
from private_daemon import private_daemon
from tiny_models import TEMPLATE, byte_tokenizer, save_model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(folder, "llama")
    return folder


@pytest.fixture
def model(saved):
    return Path(shutil.copytree(saved, "model"))


@pytest.fixture
def generate(daemon, model, capsys):
    def run(*arguments, name="model", status=0):
        capsys.readouterr()
        assert main([name, *arguments, f"--socket={daemon.socket}"]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(generate):
    def refused(prompt="hello", **options):
        out, err = generate(prompt, status=1, **options)
        assert (out, err.count("\n")) == ("", 1)
        assert err.startswith("kiln-generate: ")
        return err

    return refused


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def continuation(client, folder, prompt, count):
    with open_checkpoint(folder) as checkpoint:
        return list(Stream(client, load_weights(client, checkpoint), 96).generate(prompt, count))


def test_the_output_is_only_the_new_text(client, model, generate, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    turns = [{"role": "system", "content": "be"}, {"role": "user", "content": "héllo"}]
    for arguments, prompt in [
        (["--raw"], tokenizer("héllo")),
        ([], tokenizer.apply_chat_template(turns[1:], add_generation_prompt=True)),
        (["--system", "be"], tokenizer.apply_chat_template(turns, add_generation_prompt=True)),
    ]:
        expected = printable(
            tokenizer.decode(continuation(client, model, prompt["input_ids"], 20), skip_special_tokens=True)
        )
        assert generate("héllo", "--max-tokens=20", *arguments) == (expected, "")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffhéllo".encode())))
    assert generate("-", "--max-tokens=20", *arguments).out == expected
    assert generate("héllo", "--max-tokens=0") == ("", "")


def test_it_stops_at_an_end_token_or_the_contexts_end(client, model, generate):
    assert re.search(
        "context of 96 tokens\n.*3 prompt tokens, 93 new", generate("hi", "--raw", "--stats").err
    )
    tokens = continuation(client, model, byte_tokenizer().encode("hi").ids, 6)
    change(model / "generation_config.json", eos_token_id=[999, tokens[5]])
    assert (
        f"attached (0 MB); 3 prompt tokens, {tokens.index(tokens[5])} new"
        in generate("hi", "--raw", "--stats").err
    )


def test_a_filter_or_a_temperature_samples_and_a_seed_repeats(generate):
    def text(*options):
        return generate("hi", "--max-tokens=24", *options).out

    assert text("--top-k=50", "--seed=1") == text("--top-k=50", "--temperature=1", "--seed=1") != text()
    assert text("--temperature=3") != text("--temperature=3")
    assert text("--top-p=.9", "--min-p=.01", "--temperature=0") == text()
    assert text("--quantize=INT4") != text()


@pytest.mark.parametrize(
    "option", ["--max-tokens=-1", "--temperature=nan", "--top-p=0", "--min-p=2", "--top-k=x"]
)
def test_a_bad_option_is_named(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["model", "hi", option])
    assert "{}: '{}' is not".format(*option.split("=")) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model_type": "gpt2\x1b[2J"}, r"architecture 'gpt2\x1b[2J' is not supported"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn' is not supported"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"hidden_size": "64"}, "hidden_size in config.json is '64'"),
        ({"vocab_size": None}, "lacks vocab_size"),
        ({"num_key_value_heads": 3}, "4 heads of size 16 on 3 key heads"),
        ({"num_hidden_layers": 3}, "no f32, f16 or bf16 tensor model.layers.2."),
        ({"num_hidden_layers": 10**9}, "up to 512"),
        ({"intermediate_size": 128}, "is [168, 64], but config.json implies [128, 64]"),
        ({"max_position_embeddings": 8}, "but the model has room for 7"),
    ],
)
def test_a_config_that_cannot_work_is_explained(model, refusal, values, message):
    change(model / "config.json", **values)
    assert message in refusal()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", None, "cannot read model/config.json"),
        ("config.json", lambda data: data[:20], "config.json is not valid JSON"),
        ("model.safetensors", None, "cannot read model/model.safetensors"),
        ("model.safetensors", lambda data: data[:-1], "cut short"),
        ("model.safetensors", lambda data: b"", "cut short"),
        ("model.safetensors", lambda data: data.replace(b"[64]", b"[65]"), "damaged"),
        ("model.safetensors", lambda data: b"version of a pointer\n", "Git LFS"),
        (
            "model.safetensors",
            lambda data: (1 << 22).to_bytes(8, "little") + b"[" * (1 << 22),
            "2097152 values",
        ),
        ("tokenizer.json", lambda data: b"{}", "not a tokenizer"),
        ("chat_template.jinja", lambda data: b"{{ raise_exception('no\x07') }}", r"no\x07; --raw"),
        ("chat_template.jinja", lambda data: b"{{ messages.clear() }}", "unsafe"),
        ("chat_template.jinja", lambda data: b"{{ '' }}", "empty"),
    ],
)
def test_a_broken_file_is_named(model, refusal, name, damage, message):
    data = (model / name).read_bytes()
    (model / name).unlink()
    if damage:
        (model / name).write_bytes(damage(data))
    assert message in refusal()


def test_text_past_its_limit_is_refused(model, refusal, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bytes((16 << 20) + 1))))
    assert "the prompt is over the limit of 16777216 bytes" in refusal("-")
    os.truncate(model / "config.json", 1 << 33)
    assert "config.json is over the limit of 134217728 characters" in refusal()


def test_other_refusals(refusal, capsys):
    assert "neither a folder nor" in refusal(name="./absent")
    assert "is a file" in refusal(name="model/config.json")
    assert "not UTF-8" in refusal("\udcff")
    assert main(["model", "hello"]) == 1
    assert "no-daemon" in capsys.readouterr().err


def test_files_with_a_bom_and_crlf_read_like_clean_ones(model, generate):
    clean = generate("hi", "--max-tokens=9")
    for path in [*model.glob("*.json"), model / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert generate("hi", "--max-tokens=9") == clean


def test_a_template_is_found_in_each_of_its_places(model):
    expected = apply_chat_template(model, "hi")
    (model / "chat_template.jinja").unlink()
    assert apply_chat_template(model, "hi") is None
    marked = "{% generation %}" + TEMPLATE + "{%- endgeneration %}"
    for template in (marked, [{"name": "tools", "template": "x"}, {"name": "default", "template": TEMPLATE}]):
        change(model / "tokenizer_config.json", chat_template=template, bos_token={"content": "<s>"})
        assert apply_chat_template(model, "hi") == expected


def test_streamed_text_is_whole_characters_that_cannot_drive_a_terminal():
    tokenizer = byte_tokenizer()
    tokens = tokenizer.encode("a😀\x1b[\x9b\r\n\rb\té").ids
    pieces = ["a", "😀", r"\x1b", "[", r"\x9b", "\r\n", r"\x0db", "\t"]
    assert list(stream_text(tokenizer, tokenizer.encode("日本").ids, tokens)) == [*pieces, "é"]
    assert list(stream_text(tokenizer, [], tokens[:-1])) == [*pieces, "\ufffd"]


def test_streamed_text_keeps_a_space_that_only_context_shows():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁b": 1}, "▁a"))
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    assert list(stream_text(tokenizer, [0], [1, 0])) == [" b", " a"]
    assert list(stream_text(tokenizer, [], [1, 0])) == ["b", " a"]


def test_a_cached_model_needs_neither_the_hub_nor_torch(daemon, saved, generate, monkeypatch):
    repository = Path("hub/models--owner--tiny")
    shutil.copytree(saved, repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", "hub")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = daemon.run(
        sys.executable, "-Ximporttime", "-m", "kiln.generate", "owner/tiny", "hi", "--max-tokens=9"
    )
    assert (result.returncode, result.stdout) == (0, generate("hi", "--max-tokens=9").out)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert imported & {"tokenizers", "torch", "transformers", "huggingface_hub"} == {"tokenizers"}
    result = daemon.run(sys.executable, "-m", "kiln.generate", "owner/absent", "hi")
    assert result.stderr.startswith("kiln-generate: owner/absent is not a folder, and the hub did not give")


def test_a_download_takes_the_weights_last_and_only_of_a_model_that_can_run(
    model, generate, refusal, monkeypatch
):
    asked = []
    monkeypatch.setenv("HF_HUB_CACHE", "hub")
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, allow_patterns: asked.append(allow_patterns) or model
    )
    assert generate("hi", "--max-tokens=9", name="owner/tiny") == generate("hi", "--max-tokens=9")
    change(model / "config.json", model_type="gpt2")
    assert "not supported" in refusal(name="owner/tiny")
    assert ["model.safetensors" in names for names in asked] == [False, True, False]


def test_a_closed_pipe_ends_it_quietly(daemon, model):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kiln.generate", "model", "hi", f"--socket={daemon.socket}"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=300)
    os.close(writer)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")


def test_a_preload_serves_the_sharing_group(model, capsys, monkeypatch):
    settings = "[tenants]\nsharing_group = lab\n[tenant operator]\npublish_to_group = yes\n[tenant user]\n"
    with private_daemon(settings=settings) as own:
        monkeypatch.setenv("KILN_SOCKET", str(own.socket))
        monkeypatch.setenv("KILN_TENANT", "operator")
        assert main(["model", "--preload"]) == 0
        assert capsys.readouterr() == ("", "model (0 MB) is resident for the sharing group lab\n")
        monkeypatch.setenv("KILN_TENANT", "user")
        monkeypatch.setattr("kiln.generate.vocabulary.pack", None)
        assert main(["model", "--stats", "hi", "--max-tokens=1"]) == 0
        assert "weights attached" in capsys.readouterr().err
        monkeypatch.setattr("time.sleep", lambda _: own.process.terminate() or own.process.wait())
        assert main(["model", "--hold"]) == 1
        assert "resident for the tenant user\nkiln-generate: " in capsys.readouterr().err


def test_a_held_model_is_loaded_again_after_a_restart(model, capsys, monkeypatch):
    with private_daemon("cpu", restarts=True) as own:
        said = []

        def crash_and_then_stop(_):
            said.append(capsys.readouterr().err)
            if len(said) == 1:
                own.process.send_signal(signal.SIGSEGV)
            elif "".join(said).count("is resident") == 2:
                own.process.terminate()
                own.process.wait()

        monkeypatch.setattr("time.sleep", crash_and_then_stop)
        assert main(["model", "--hold", "--socket", str(own.socket)]) == 1
        monkeypatch.undo()
    assert "the daemon crashed: SIGSEGV" in "".join(said)


@pytest.mark.parametrize("kind", ["plain", "ignore_merges", "nfc", "prefix_space"])
def test_a_picked_vocabulary_acts_as_the_whole_one(client, kind):
    page = (Path(__file__).parents[2] / "docs/generate.md").read_text() + "naïve 日本語 😀\n" * 9
    whole = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "ignore_merges"))
    whole.pre_tokenizer = splitter = tokenizers.pre_tokenizers.ByteLevel(
        add_prefix_space=kind == "prefix_space"
    )
    whole.decoder = tokenizers.decoders.ByteLevel()
    if kind == "nfc":
        whole.normalizer = tokenizers.normalizers.NFC()
    whole.train_from_iterator(
        [page],
        tokenizers.trainers.BpeTrainer(
            vocab_size=900, initial_alphabet=splitter.alphabet(), show_progress=False
        ),
    )
    whole.add_special_tokens(["<s>", "<end>"])
    whole.add_tokens(["<think>"])
    whole.save("tokenizer.json")
    for text in ["", "<end>the<think> 日本語😀<s>\0", "nai\u0308ve", *page.splitlines()[::12]]:
        picked, decoder = open_tokenizer(client, Path(), text)
        assert picked.encode(text).ids == whole.encode(text).ids
        needs_whole = kind == "prefix_space" or (kind == "nfc" and "\u0308" in text)
        assert isinstance(decoder, Vocabulary) != needs_whole
    everything = list(range(whole.get_vocab_size() + 2))
    assert decoder.decode(everything) == whole.decode(everything)
