import pytest
from amd_tools import Tree


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "tree", "gfx1151")
