"""llama-server: its slots, its caches, and several of them on one daemon."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from gguf_files import Shape, tiny_model
from llama_cpp import programs_in, server, stats
from private_daemon import private_daemon

pytestmark = pytest.mark.usefixtures("_llama")

VOCABULARY = Shape().vocabulary
LETTER = 40


def tokens(count, seed):
    return np.random.default_rng(seed).integers(5, 99, count).tolist()


def scores(running, prompt, count, **options):
    """Every log-probability of each step. The tokens are forced, so that no near tie can part two runs."""
    answers = running.complete(prompt, count, n_probs=VOCABULARY, logit_bias=[[LETTER, 1000]], **options)
    steps = [
        [entry["logprob"] for entry in sorted(step["top_logprobs"], key=lambda entry: entry["id"])]
        for answer in (answers if isinstance(answers, list) else [answers])
        for step in answer["completion_probabilities"]
    ]
    return np.array(steps)


def agree(daemon, model, options, talk):
    """Returns the programs that kiln's side made."""
    with server(None, model, *options, "-fa", "off") as reference:  # its flash attention sums in f16
        expected = talk(reference)
    with server(daemon, model, *options) as running:
        actual, log = talk(running), running.output()
    for one, other in zip(actual, expected, strict=True):
        assert np.ptp(other) > 1
        np.testing.assert_allclose(one, other, atol=0.03)
    return programs_in(log)


def test_chats_take_decode_steps_with_the_defaults(daemon, tiny, work):
    def talk(running):
        first = tokens(37, 1)
        return [
            scores(running, first, 6),
            scores(running, first + [LETTER] * 5 + tokens(9, 2), 6),
            scores(running, tokens(21, 3), 6),
            scores(running, first + tokens(4, 4), 6),  # restored into scattered cells
        ]

    programs = agree(daemon, tiny(), (), talk)
    assert work()["passes"] >= 3 * 5
    assert all(program["merges"] for program in programs)


def test_a_sequence_may_start_in_any_cell(daemon, tiny, work):
    def talk(running):
        return [scores(running, tokens(19, slot), 4, id_slot=slot) for slot in range(3)]

    agree(daemon, tiny("qwen3"), ("-np", 3, "-kvu", "--cache-ram", 0, "-c", 256), talk)
    assert work()["passes"] == 3 * 3


@pytest.mark.parametrize("cache", ["--kv-unified", "--no-kv-unified"])
def test_slots_at_once(tiny, cache):
    """With staging, as on a discrete GPU, where these masks are more than a pass carries."""

    def talk(running):
        return [scores(running, [tokens(530 + 7 * seed, seed) for seed in range(3)], 4)]

    with private_daemon(settings="[device]\nforce_staging = yes\n") as daemon:
        programs = agree(daemon, tiny(), ("-np", 3, cache, "-c", 2304), talk)
        assert stats(daemon)["jobs_failed"] == 0
    steps = [program for program in programs if program["max_rows"] == 3]
    assert steps
    assert all(step["merges"] and "fill" not in step["op_names"] for step in steps), steps


def test_a_context_shift_turns_the_cache(daemon, tiny, work):
    def talk(running):
        return [scores(running, tokens(250, 1), 12, n_keep=5, n_discard=50)]

    programs = agree(daemon, tiny(), ("-np", 1, "-c", 256, "--context-shift"), talk)
    assert any(program["op_names"].keys() == {"rope", "copy"} for program in programs)
    assert work()["program_runs"] > 12


def test_two_servers_share_weights_and_steps(tmp_path):
    shape = Shape(hidden=1024, intermediate=4096, layers=3)
    model = tiny_model(tmp_path / "model.gguf", shape=shape)
    size = model.stat().st_size
    settings = "[limits]\ndevice_memory = 130 MiB\n"
    assert 2 * size > 130 << 20
    with (
        private_daemon(settings=settings) as daemon,
        server(daemon, model, "-c", 256) as first,
        server(daemon, model, "-c", 1024, "-b", 64) as second,
    ):
        loaded = stats(daemon)
        assert 0.99 * size < loaded["weights_bytes"] == loaded["weights_saved_bytes"] < size
        talks = [(first, tokens(3, 1), 24), (second, tokens(9, 2), 24)]
        alone = [scores(*talk, cache_prompt=False) for talk in talks]
        for _ in range(20):  # until the two overlap, which they nearly always do at once
            with ThreadPoolExecutor() as pool:
                together = list(pool.map(lambda talk: scores(*talk, cache_prompt=False), talks))
            if stats(daemon)["merging"]["merged_runs"] > 8:
                break
        assert stats(daemon)["merging"]["merged_runs"] > 8
        np.testing.assert_array_equal(together, alone)
    model.unlink()


def test_a_dead_daemon_fails_requests(tiny):
    with private_daemon() as daemon, server(daemon, tiny(), "-np", 1, "--cache-ram", 0) as running:
        running.complete(tokens(5, 1), 2)
        daemon.process.terminate()
        daemon.process.wait()
        status, answer = running.ask("/completion", {"prompt": tokens(5, 2), "n_predict": 2})
        assert (status, answer["error"]["message"]) == (500, "Compute error.")
        assert "kiln: shutting_down: " in running.output()


def test_a_large_pass_gives_each_server_its_own_logits(tmp_path):
    """With staging, three rows of these logits are enough for the daemon to share out their copying."""
    model = tiny_model(tmp_path / "model.gguf", shape=Shape(32, 32, 1, 2, 1, 16, vocabulary=90000))
    settings = "[device]\nforce_staging = yes\n[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 50000\n"

    def talk(running, seed):
        steps = running.complete(tokens(1, seed), 4, n_probs=3, cache_prompt=False)[
            "completion_probabilities"
        ]
        return [step["top_logprobs"] for step in steps]

    with private_daemon(settings=settings) as daemon, ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        servers = [stack.enter_context(server(daemon, model, "-c", 256, "--no-warmup")) for _ in range(3)]
        alone = list(map(talk, servers, range(3)))
        assert alone[0] != alone[1] != alone[2]
        for _ in range(20):
            assert list(pool.map(talk, servers, range(3))) == alone
            if passes_of_three := stats(daemon)["merging"]["pass_sizes"][2]:
                break
        assert passes_of_three
