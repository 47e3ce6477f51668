"""Kabán and Durrant's figures."""

from pathlib import Path
from typing import Any

import numpy as np

from rpdask import CompressiveFLD, KernelFLD, bounds
from workflows import datasets

SEPARATION, REPEATS = 5, 12


def _error(k: int, d: int, s: int) -> float:
    """The test error for two classes of unit variance in a random s-dimensional subspace of d."""
    errors, y = [], np.arange(3000) % 2
    for seed in range(REPEATS):
        rng = np.random.default_rng(seed)
        X = (rng.normal(size=(len(y), s)) + SEPARATION * y[:, None] * np.eye(s)[0]) @ np.linalg.qr(
            rng.normal(size=(d, s))
        )[0].T
        errors.append(
            1
            - CompressiveFLD(k, projection="gaussian", shrinkage=0, random_state=seed)
            .fit(X[:1000], y[:1000])
            .score(X[1000:], y[1000:])
        )
    return float(np.mean(errors))


def gaussian_classes(figure: Any) -> None:
    (full, fixed, varied), widths = figure.subplots(1, 3), [20, 50, 100, 200, 400]
    for k in 5, 10, 20:
        full.plot(widths, [_error(k, d, d) for d in widths], "o-", label=f"k = {k}")
        fixed.plot(widths, [_error(k, d, 20) for d in widths], "o-", label=f"k = {k}")
    for s in 10, 25, 50, 100:
        ks = [k for k in (2, 5, 10, 25, 50) if k <= s]
        (line,) = varied.plot(ks, [_error(k, 100, s) for k in ks], "o-", label=f"s = {s}")
        varied.plot(
            ks, [bounds.subspace_error_bound(k, s, SEPARATION, 1).value for k in ks], ":", color=line.get_color()
        )
    full.set(title="Fig. 1: data that fills its space", xlabel="d", ylabel="test error", ylim=(0, 0.5))
    fixed.set(title="Fig. 2, left: a subspace of s = 20", xlabel="d", ylim=(0, 0.5))
    varied.set(title="Fig. 2, right: d = 100 (dotted: Theorem 1)", xlabel="k", ylim=(0, 0.5))


def kernel_compression(figure: Any, folder: Path) -> None:
    ks, panels = [2, 5, 10, 20, 50, 100], iter(figure.subplots(3, 5).flat)
    for (name, splits), axes in zip(datasets.raetsch(folder), panels, strict=False):

        def error(splits: list = splits, **settings: Any) -> float:
            models = (KernelFLD(gamma="auto", random_state=seed, **settings) for seed in range(3))
            return 1 - np.mean([m.fit(X, y).score(*test) for m, (X, y, *test) in zip(models, splits, strict=False)])

        for compression in "gram", "nystrom":
            axes.semilogx(ks, [error(n_components=k, compression=compression) for k in ks], "o-", label=compression)
        axes.axhline(error(n_components=None), color="black", linestyle=":", label="full")
        axes.set(title=name, xlabel="k", ylabel="test error", ylim=0)
    for unused in panels:
        unused.remove()
