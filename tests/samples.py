"""Data for tests, and the forms in which users pass it."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import strategies as st

SHARED = Path(__file__).parents[2] / "shared" / "data"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the data set {name} is not distributed with the code")
    return SHARED / name


def dense(X):
    X = X.compute() if hasattr(X, "compute") else X
    return X if isinstance(X, np.ndarray) else X.todense()


def blobs(n=300, d=8, n_classes=2, separation=1.0, seed=0):
    """Overlapping Gaussian classes of unequal sizes."""
    rng = np.random.default_rng(seed)
    shares = np.arange(1, n_classes + 1)
    y = np.append(np.arange(n_classes), rng.choice(n_classes, n - n_classes, p=shares / shares.sum()))
    return rng.normal(size=(n, d)) + separation * rng.normal(size=(n_classes, d))[y] * (2 / d) ** 0.5, y


def texts(n=600, d=3000, n_classes=2, seed=0):
    """Wide sparse rows of unit length, with noisy labels."""
    rng = np.random.default_rng(seed)
    X = sp.random_array((n, d), density=20 / d, format="csr", rng=rng)
    X = sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None])
    return X, (X @ rng.normal(size=(d, n_classes)) + 0.3 * rng.normal(size=(n, n_classes))).argmax(axis=1)


def tagged(n=300, d=8, n_tags=11, seed=0):
    """Rows with from none to many tags, and an indicator matrix of those."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, (X @ rng.normal(size=(d, n_tags)) + 2 * rng.normal(size=(n, n_tags)) > np.linspace(1, 5, n_tags)).astype(
        int
    )


FORMS = {
    "dense": lambda X: np.asarray(X, float),
    "csr": lambda X: sp.csr_array(np.asarray(X, float)),
    "row-blocks": lambda X: da.from_array(np.asarray(X, float), chunks=(1, -1)),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def chunkings(size):
    """Chunk lengths that add up to ``size``; some may be zero."""
    cuts = st.lists(st.integers(0, size), max_size=5)
    return cuts.map(lambda cuts: tuple(np.diff([0, *sorted(cuts), size]).tolist()))


def svm_objective(w, b, X, signs, costs):
    return w @ w / 2 + (costs * np.maximum(0, 1 - signs * (X @ w + b))).sum()


def flip(first, _):
    content = bytearray(first.read_bytes())
    content[9] ^= 1
    first.write_bytes(content)


DAMAGE = {
    "missing": lambda first, _: first.unlink(),
    "cut off": lambda first, _: first.write_bytes(first.read_bytes()[:-7]),
    "emptied": lambda first, _: first.write_bytes(b""),
    "misplaced": lambda first, second: shutil.copy(second, first),
    "flipped": flip,
}


def topics(n=1500, n_classes=30, d=6000, seed=0):
    """Wide sparse rows of unit length. Each class has some words of its own, and all share the common ones."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % n_classes
    words = (d ** rng.random((n, 12))).astype(int)
    words[:, :3] = np.where(rng.random((n, 3)) < 0.7, 100 + 8 * y[:, None] + rng.integers(10, size=(n, 3)), 0)
    X = sp.csr_array((np.ones(words.size), (np.arange(n).repeat(12), words.ravel())), (n, d))
    X = sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None])
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # as scikit-learn's SVMs want them
    return X, y


def checkerboard(n, n_classes=2, seed=0):
    """Three columns, of which the first two tell the class. A twentieth of the labels are random."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = np.floor(X[:, :2]).sum(axis=1).astype(int) % n_classes
    return X, np.where(rng.random(n) < 0.05, rng.integers(n_classes, size=n), y)
