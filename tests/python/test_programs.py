"""Programs and weights."""

import re
from pathlib import Path

import kiln
import numpy as np
import pytest
from kiln import ROWS
from private_daemon import ROOT


def test_a_program_runs_at_any_row_count(client, random):
    x, out, first, second = (
        client.tensor(random(5, 8)),
        client.shared((5, 3), "f32"),
        random(12, 8),
        random(3, 6),
    )
    with client.program(5) as program:
        both = program.add("linear", x.rows(), client.weights(first), act="relu")
        assert both.shape == (ROWS, 12)
        program.add("linear", both[:, ::2], client.weights(second), out=out.rows())
    assert program.describe()["ops_recorded"] == 2
    for rows in (0, 2, None):
        x.write(random(5, 8))
        out.write(0)
        program.run(rows)
        expected = np.maximum(x.numpy() @ first.T, 0)[:, ::2] @ second.T
        expected[5 if rows is None else rows :] = 0
        np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(kiln.KilnError, match="6 rows"):
        program.run(6)
    program.release()
    with pytest.raises(kiln.KilnError, match="released"):
        program.run()


def test_a_fixed_size_that_equals_max_rows_stays_fixed(client, random):
    program = client.program(4)
    table, ids = program.temporary((ROWS, 8), "f32"), client.shared(4, "i32")
    assert program.add("embedding", table, ids).shape == (4, 8)
    assert program.add("embedding", client.weights(random(4, 8)), ids.rows()).shape == (ROWS, 8)


def test_misuse_of_a_program_is_named(client, random):
    program, other, w = client.program(2), client.program(2), client.weights(random(4, 8))
    x = program.temporary((ROWS, 8), "f32")
    with pytest.raises(TypeError, match=r"client\.weights"):
        program.add("linear", x, random(4, 8))
    with pytest.raises(ValueError, match="only its program"):
        other.add("linear", x, w)
    with pytest.raises(TypeError, match="inside a run"):
        x.numpy()
    with pytest.raises(kiln.KilnError, match="linear"), program:
        program.add("linear", x, w, out=program.temporary((ROWS, 5), "f32"))


def test_weights_are_uploaded_published_and_attached(daemon, client, random, tmp_path):
    data, reports = random(3_000_000).tobytes(), []
    Path("data").write_bytes(data)
    with open("data", "rb") as file:
        extents = [kiln.Extent(file, 0, 512, len(data)), kiln.Extent(file.fileno(), 100, 0, 50)]
        weights = client.upload(extents, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports)
    assert reports[-1][0] == reports[-1][1] >= len(data)
    weights.publish(tmp_path.name)
    with kiln.connect(daemon.socket) as other:
        assert other.attach(tmp_path.name).read().tobytes() == data[100:150] + bytes(462) + data
        with pytest.raises(kiln.NotFoundError, match="nobody's"):
            other.attach("nobody's")
    with pytest.raises(kiln.KilnError, match="never change"):
        weights.write(b"x")


def test_an_interrupted_upload_leaves_the_client_usable(client, random):
    def interrupt(done, total):
        raise KeyboardInterrupt

    Path("data").write_bytes(random(1000).tobytes())
    with open("data", "rb") as file:
        with pytest.raises(KeyboardInterrupt):
            client.upload([kiln.Extent(file, 0, 0, 4000)], progress=interrupt)
        with pytest.raises(kiln.KilnError, match=r"400[01]"):
            client.upload([kiln.Extent(file, 0, 0, 4001)])
        assert client.upload([kiln.Extent(file, 0, 0, 4000)]).size == 4000


def test_the_manuals_examples_run(daemon, monkeypatch, random):
    monkeypatch.setenv("KILN_SOCKET", str(daemon.socket))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    names = {}
    exec("\n".join(examples), names)
    names["client"].close()
    names.clear()
