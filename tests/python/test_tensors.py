"""Views, and values on their way in and out."""

import ctypes
import gc
import itertools
import math
import re
import subprocess
from pathlib import Path

import kiln
import numpy as np
import pytest
import torch
from kiln import ROWS, native
from kiln.dtypes import DTYPES
from private_daemon import ROOT

KEYS = [
    np.s_[1],
    np.s_[-1, 2],
    np.s_[:, 1:],
    np.s_[..., ::2],
    np.s_[::-1, :, 3:0:-2],
    np.s_[None, :, None, 1],
    np.s_[1:1],
    np.s_[5:, ..., None],
    np.s_[1, 2, 3],
]


@pytest.mark.parametrize("kind", ["shared", "device"])
def test_slices_read_and_write_as_numpy_does(client, random, kind):
    tensor, expected = getattr(client, kind)((2, 3, 4), "f32"), random(2, 3, 4)
    tensor.write(expected)
    for key in KEYS:
        np.testing.assert_array_equal(tensor[key].numpy(), expected[key], strict=True)
        expected[key] = values = random(*expected[key].shape)
        tensor[key].write(values)
        np.testing.assert_array_equal(tensor.numpy(), expected)


def test_reshape_is_a_view_exactly_when_numpy_makes_one(client, random):
    whole = client.tensor(random(4, 6, 4))
    views = [
        whole,
        whole[:, :3],
        whole[..., ::2],
        whole.T,
        whole[::-1, ::-1],
        whole[:, :1].broadcast_to((4, 3, 4)),
    ]
    outcomes = set()
    for view in views:
        array = view.numpy()
        for shape in itertools.product([1, 2, 3, 4, 6, 8, 12, 24, 48], repeat=3):
            if math.prod(shape) != array.size:
                continue
            outcomes.add(is_view := np.shares_memory(array.reshape(shape), array))
            if is_view:
                np.testing.assert_array_equal(view.reshape(*shape[:2], -1).numpy(), array.reshape(shape))
            else:
                with pytest.raises(ValueError, match="needs a copy"):
                    view.reshape(shape)
    assert outcomes == {True, False}


def test_rows_stay_the_first_axis(client):
    rows = client.shared((4, 12), "f16").rows()
    heads = rows.reshape(ROWS, -1, 4)[:, 1:]
    assert (heads.shape, heads.strides, heads.offset) == ((ROWS, 2, 4), (12, 4, 1), 8)
    assert (rows[1].shape, rows[1:3].shape) == ((12,), (2, 12))
    for misuse in (lambda: rows.T, lambda: rows[None], lambda: rows.reshape(2, -1)):
        with pytest.raises(ValueError, match="must stay its first axis"):
            misuse()
    for key in (-1, np.s_[1:]):
        with pytest.raises(IndexError, match="ROWS"):
            rows[key]


def test_packed_views_count_half_bytes(client):
    codes = client.tensor(np.arange(8, dtype=np.uint8).reshape(2, 4) * 17 + 16).view("u4")
    assert (codes.shape, codes.strides) == ((2, 8), (8, 1))
    values = client.run("dequantize", codes[:, 2:6], np.ones((1, 1), np.float32), out_dtype=np.float32)
    assert values.numpy().tolist() == [[1, 2, 2, 3], [5, 6, 6, 7]]
    with pytest.raises(ValueError, match="inside a byte"):
        codes[:, 1:]


def test_views_cannot_leave_their_buffer(client):
    buffer = client.shared_buffer(16)
    for view in (buffer.view(5, "f32"), buffer.view(2, "f32", 12), buffer.view(2, "f32", 0, [-1])):
        with pytest.raises(ValueError, match="which leave"):
            view.numpy()
    with pytest.raises(ValueError, match="cannot be negative"):
        client.device_buffer(-1)
    with pytest.raises(ValueError, match="64 bits"):
        client.device_buffer(1 << 64)


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if dtype.bits >= 8])
def test_every_dtype_travels_through_dlpack(client, name):
    dtype = getattr(torch, kiln.numpy_dtype(name).name)
    source = torch.tensor([[1, 2, 4], [8, 16, 32]]).to(dtype).T
    for tensor in (client.tensor(source), client.weights(source)):
        assert tensor.dtype == name == kiln.dtype_name(dtype)
        assert tensor.numpy().astype(np.complex128).tolist() == [[1, 8], [2, 16], [4, 32]]
        back = torch.from_dlpack(tensor)
        assert (back.dtype, back.tolist()) == (dtype, source.tolist())


def test_lazy_torch_tensors_arrive_with_their_values(client):
    source = torch.tensor([1 + 2j], requires_grad=True).conj()
    assert client.tensor(source).numpy().tolist() == [1 - 2j]
    assert client.tensor(source.imag).numpy().tolist() == [-2]
    assert client.tensor(np.array([3], ">i4")).numpy().tolist() == [3]


def test_arrays_in_shared_memory_are_used_in_place(client, random):
    out = torch.from_dlpack(client.shared((3, 8), "bf16"))
    x, w = torch.randn(3, 16).bfloat16(), torch.randn(4, 16).bfloat16()
    client.run("linear", x, w, out=out[:, 1::2])
    torch.testing.assert_close(out[:, 1::2], x @ w.T)
    assert not out[:, ::2].any()
    with pytest.raises(TypeError, match="outside kiln's memory"):
        client.run("linear", x, w, out=torch.empty(3, 4, dtype=torch.bfloat16))


def test_an_array_outlives_its_buffer_and_client_and_no_longer(daemon):
    def mappings():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("kiln-shared")

    before = mappings()
    with kiln.connect(daemon.socket) as client:
        tensor = client.tensor(np.arange(5000))
        array, exported = tensor.numpy()[1:], torch.from_dlpack(tensor)
        tensor.buffer.release()
    del client, tensor
    assert mappings() == before + 1
    array[0] = 7
    del array
    assert exported[:3].tolist() == [0, 7, 2]
    del exported
    assert mappings() == before


def test_the_declarations_agree_with_the_header():
    structs = {
        "connect_options": native.ConnectOptions,
        "extent": native.Extent,
        "upload": native.Upload,
        "operand": native.Operand,
        "param": native.Param,
        "request": native.Request,
        "program_options": native.ProgramOptions,
        "run_options": native.RunOptions,
    }
    facts = {"sizeof(kiln_tensor)": native.TENSOR.size, "KILN_ROWS": ROWS, "KILN_CHAIN": native.CHAIN}
    facts |= {f"KILN_{status.name}": int(status) for status in kiln.Status}
    facts |= {f"KILN_{name.upper()}": dtype.code for name, dtype in DTYPES.items()}
    for name, struct in structs.items():
        facts[f"sizeof(kiln_{name})"] = ctypes.sizeof(struct)
        facts |= {
            f"offsetof(kiln_{name}, {field})": getattr(struct, field).offset for field, _ in struct._fields_
        }
    source = "".join(f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items())
    command = [
        "cc",
        "-fsyntax-only",
        f"-I{ROOT}/protocol",
        f"-include{ROOT}/client/include/kiln.h",
        "-xc",
        "-",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    statuses = (ROOT / "protocol/kiln_types.h").read_text().partition("KILN_STATUS_RESERVED")[0]
    assert re.findall(r"KILN_(\w+) = ", statuses) == [status.name for status in kiln.Status]
