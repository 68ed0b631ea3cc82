"""sample through `kiln run`: the generator that docs/ops.md defines, and the distribution of its draws."""

import numpy as np
import pytest

DTYPES = {"temperature": np.float32, "top_k": np.int32, "top_p": np.float32, "min_p": np.float32}


def split_mix(state, count):
    bits = state + count * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    odds = np.exp(logits.astype(np.float64) / temperature)
    order = np.argsort(-odds)
    odds[order[top_k or len(order) :]] = 0
    odds[order[np.cumsum(odds[order]) - odds[order] >= top_p * odds.sum()]] = 0
    odds[odds < min_p * odds.max()] = 0
    return odds / odds.sum()


def draw(run, logits, seeds, **options):
    columns = {name: np.full(len(seeds), value, DTYPES[name]) for name, value in options.items()}
    return run("sample", logits=np.tile(logits, (len(seeds), 1)), seeds=seeds, **columns)


def test_draws_follow_the_documented_generator(run, random):
    logits, seeds, options = random(3000), np.arange(-20, 20), {"temperature": 0.8, "top_p": 0.7}
    streams = split_mix(seeds.view(np.uint64)[:, None], np.uint64(1))
    uniform = ((split_mix(streams, np.arange(1, 3001, dtype=np.uint64)) >> 32) + 0.5) / 2**32
    wanted = (probabilities(logits, **options) / -np.log1p(-uniform)).argmax(1)
    np.testing.assert_array_equal(draw(run, logits, seeds, **options), wanted, strict=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 2, "top_k": 9, "top_p": 0.8}, {"temperature": 0.7, "top_p": 0.95, "min_p": 0.15}],
    ids=str,
)
def test_consecutive_seeds_give_the_distribution(run, random, options):
    logits, count = random(16), 20000
    logits[3] = -np.inf
    draws = draw(run, logits, np.arange(count), **options)
    wanted = probabilities(logits, **options)
    # Pairs of neighbouring draws also show whether one seed says anything of the next.
    seen = np.bincount(draws[::2] * 16 + draws[1::2], minlength=256)
    expected = np.outer(wanted, wanted).ravel() * count / 2
    assert not seen[expected == 0].any()
    common = expected >= 5
    chi_squared, freedom = ((seen - expected)[common] ** 2 / expected[common]).sum(), common.sum()
    assert freedom > 20
    assert chi_squared < freedom + 4 * np.sqrt(2 * freedom)


def test_rows_without_a_distribution_give_their_argmax(run):
    logits = np.array([[1, 3, 3, 2]] * 3 + [[1, np.inf, np.nan, np.nan], [0, 9, np.inf, 9], [-np.inf] * 4])
    temperature = np.array([0, -1, np.nan, 1, 1, 1], np.float32)
    out = run("sample", logits=logits.astype(np.float32), temperature=temperature, seeds=np.arange(6))
    assert out.tolist() == [1, 1, 1, 2, 2, 0]
