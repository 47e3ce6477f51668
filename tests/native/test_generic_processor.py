"""The vector code on a processor with nothing newer than SSE2."""

import os
import subprocess
import sys

import pytest

TESTS = [
    "tests/native/test_hadamard.py",
    "tests/native/test_scatter.py",
    "tests/transforms/test_pinned.py",
    "tests/transforms/test_projections.py",
]


@pytest.mark.slow
def test_the_results_are_the_same_without_avx(request):
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-q", *TESTS]
    done = subprocess.run(command, env=generic, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
