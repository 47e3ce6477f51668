"""numba's cache never serves code that has since changed."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import rpdask

PACKAGE = Path(rpdask.__file__).parent


@pytest.mark.slow
def test_after_an_upgrade_the_new_inlined_code_runs(tmp_path):
    """The file that inlines it keeps its content and its time."""
    shutil.copytree(PACKAGE, tmp_path / "rpdask", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from rpdask.native.random import *; print(normals(np.uint64(1), np.arange(1), 1)[0, 0])"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def draw():
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment))

    before = draw()
    file = tmp_path / "rpdask" / "native" / "elementary.py"
    file.write_text(file.read_text().replace("(cosine - sine) * (cosine + sine)", "-(cosine - sine) * (cosine + sine)"))
    assert list((tmp_path / "cache").rglob("*.nbc"))
    assert draw() == -before != 0


def folder_of(function):
    return Path(function.__code__.co_filename).parent


def test_compiled_code_inlines_only_what_the_cache_is_named_after():
    names = (".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in PACKAGE.rglob("[!_]*.py"))
    values = (value for name in names for value in vars(import_module(name)).values())
    found = [value.py_func for value in values if isinstance(value, Dispatcher)]
    assert len(found) > 50
    for function in found:
        for used in (function.__globals__.get(name) for name in function.__code__.co_names):
            if isinstance(used, Dispatcher):
                assert folder_of(used.py_func) in (PACKAGE / "native", folder_of(function)), function


def mirrored(folder, dtype):
    """Return how often a new process had to compile."""
    code = f"""
import numpy as np
from rpdask.native.products import mirror
X = np.triu(np.arange(1, 17).reshape(4, 4)).astype("{dtype}")
expected = X + np.triu(X, 1).T
mirror(X)
assert (X == expected).all()
print(sum(mirror.stats.cache_misses.values()))
"""
    return int(subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(folder)}))


@pytest.mark.slow
def test_a_damaged_or_raced_cache_mends_itself(tmp_path):
    assert [mirrored(tmp_path, dtype) for dtype in ("f4", "f8")] == [1, 1]
    files = sorted(tmp_path.rglob("*mirror*"))
    first, second = (file.read_bytes() for file in files)
    flipped = second[:900] + bytes([second[900] ^ 1]) + second[901:]
    for contents in (second, first), (b"", flipped):  # each has the other's code; a power cut, and a bad disk
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
        assert [mirrored(tmp_path, dtype) for dtype in ("f4", "f8")] == [1, 1]
    assert mirrored(tmp_path, "f8") == 0
