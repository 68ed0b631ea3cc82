"""einsum against numpy's, on random specs and random layouts."""

import os
import string
from contextlib import ExitStack

import kiln
import ml_dtypes
import numpy as np
import pytest
from private_daemon import private_daemon

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.complex64, np.complex128]
ROUNDS = int(os.environ.get("KILN_EINSUM_ROUNDS", "60"))


def whole_numbers(generator, shape, dtype):
    """Their sums are exact in f32, so a result has only one right value."""
    real, imaginary = generator.integers(-3, 4, (2, *shape))
    return np.asarray(real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(
        dtype
    )


def laid_out(client, generator, values):
    """A view with its axes in any order in memory, some of them reversed, padded or with gaps."""
    plain = generator.random() < 0.4
    order = np.arange(values.ndim) if plain else generator.permutation(values.ndim)
    steps = [1 if plain else int(generator.choice([1, 1, 1, 1, -1, 2])) for _ in order]
    pads = [0 if plain else int(generator.random() < 0.2) for _ in order]
    sizes = [values.shape[axis] for axis in order]
    room = [size * abs(step) + pad for size, step, pad in zip(sizes, steps, pads, strict=True)]
    view = client.tensor(np.full(room, np.nan, values.dtype))
    view = view[tuple(slice(None, None, step) for step in steps)][tuple(slice(size) for size in sizes)]
    view = view.permute(*map(int, np.argsort(order)))
    view.write(values)
    return view


def random_case(generator):
    letters = list(generator.choice(list(string.ascii_letters), generator.integers(1, 7), replace=False))
    sizes = {
        letter: int(generator.choice([1, 2, 3, 4, 5, 8, 0], p=[0.1, 0.25, 0.25, 0.15, 0.1, 0.13, 0.02]))
        for letter in letters
    }
    spread = list(generator.integers(1, 4, generator.integers(0, 3)))
    terms, shapes = [], []
    for _ in range(2):
        term = list(generator.permutation(letters)[: generator.integers(0, 5)])
        if term and generator.random() < 0.2:
            term.insert(generator.integers(len(term)), term[-1])
        own = {letter: 1 if generator.random() < 0.08 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in term]
        if generator.random() < 0.25:
            at = generator.integers(len(term) + 1)
            term.insert(at, "...")
            shape[at:at] = [
                1 if generator.random() < 0.3 else int(size) for size in spread[generator.integers(3) :]
            ]
        terms.append(term)
        shapes.append(shape)
    spec = ",".join("".join(term) for term in terms)
    if generator.random() < 0.8:
        used = dict.fromkeys(terms[0] + terms[1])
        spec += " -> " + " ".join(
            generator.permutation([x for x in used if x == "..." or generator.random() < 0.6])
        )
    return spec, shapes


def check(client, generator, spec, shapes, dtype):
    a, b = (whole_numbers(generator, shape, dtype) for shape in shapes)
    wide = np.result_type(np.float64, dtype)
    expected = np.asarray(np.einsum(spec, a.astype(wide), b.astype(wide))).astype(dtype)
    out = laid_out(client, generator, np.full_like(expected, np.nan))
    assert client.infer("einsum", "out", a, b, spec=spec)[0] == expected.shape, spec
    client.run("einsum", laid_out(client, generator, a), laid_out(client, generator, b), spec=spec, out=out)
    np.testing.assert_array_equal(out.numpy().astype(wide), expected.astype(wide), f"{spec} of {shapes}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_specs(client, dtype):
    generator = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(ROUNDS):
        check(client, generator, *random_case(generator), dtype)


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("ij,jk->ki", [(70, 24), (24, 130)]),
        ("bqhd,bkhd->bhqk", [(2, 72, 3, 16), (2, 80, 3, 16)]),
        ("aibj,cjdi->badc", [(9, 4, 8, 6), (3, 6, 24, 4)]),
        ("ij,j", [(300, 40), (40,)]),
        ("i,i", [(40000,), (40000,)]),
        ("abcdefgh,abcdefgh->hgfedcba", [(2,) * 8, (2,) * 8]),
        ("abcdefgz,zhgfedcb->haebfcgd", [(2,) * 8, (2,) * 8]),
        ("abcdefgh,ijklmnop->", [(2,) * 8, (2,) * 8]),
        ("abcdefgh,ijklmnoz->abcdijkl", [(2,) * 8, (2,) * 7 + (0,)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.complex128])
def test_large_and_tangled_specs(client, spec, shapes, dtype):
    check(client, np.random.default_rng(1), spec, shapes, dtype)


def test_dots_of_broadcast_views(client):
    generator = np.random.default_rng(1)
    a, b = whole_numbers(generator, (11, 1), np.float32), whole_numbers(generator, (1, 4099), np.float32)
    spread = [client.tensor(x).broadcast_to((11, 4099)) for x in (a, b)]
    np.testing.assert_array_equal(client.run("einsum", *spread, spec="bi,bi->b"), a[:, 0] * b.sum())


def test_what_one_operand_sums_is_not_rounded_to_16_bits(client):
    a, b = np.array([[2048, 1], [-2048, 0]], np.float16), np.ones((2, 3), np.float16)
    np.testing.assert_array_equal(client.run("einsum", a, b, spec="is,ik->k"), [1, 1, 1])


def test_programs_that_differ_only_in_a_text_do_not_merge(random):
    """With a quorum of two, each run waits for the other one with its spec."""
    values, w, specs = random(1, 4), random(4, 4), ["ri,ij->rj", "ri,ji->rj"] * 2
    settings = "[dispatch]\nmerge_quorum = 2\nmerge_wait_us = 60000000\n"
    with private_daemon(settings=settings) as daemon, ExitStack() as stack:
        runs = []
        for spec in specs:
            client = stack.enter_context(kiln.connect(daemon.socket))
            weights, out = client.weights(w), client.shared((1, 4), "f32")
            with client.program(1) as program:
                hidden = program.add("linear", client.tensor(values).rows(), weights)
                program.add("einsum", hidden, weights, spec=spec, out=out.rows())
            runs.append((program.submit(), out))
        for spec, (job, out) in zip(specs, runs, strict=True):
            job.wait()
            np.testing.assert_allclose(out, np.einsum(spec, values @ w.T, w), atol=1e-4)
        assert client.query("stats")["merging"]["passes"] == 2


def test_a_list_of_texts_is_a_text(client, random):
    a, b, d = random(3, 4), random(4, 5), random(3, 5)
    out = client.run("gemm_multi", a0=a, b0=b, d0=d, d1=d, d_ops=["mul", "add"])
    np.testing.assert_allclose(out, (a @ b) * d + d, atol=1e-5)


def test_a_sum_that_no_product_can_hold_is_unsupported(client):
    huge = client.tensor(np.ones((), np.float64)).broadcast_to((1 << 16, 1 << 16))
    with pytest.raises(kiln.KilnError, match="each sum has 4294967296 terms") as refusal:
        client.run("einsum", huge, huge, spec="ij,ij")
    assert refusal.value.status == kiln.Status.UNSUPPORTED
