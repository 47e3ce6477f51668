"""The claims of Dubhashi's slides."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from rpdask import InputError, RandomFeatures, RandomProjection, SamplingSVC, bounds
from rpdask.transforms.features import FeatureDesign, SparseFourier
from rpdask.transforms.projections import PROJECTIONS, KaneNelson

RNG = np.random.default_rng(0)


def distortion(axes: Any) -> None:
    X, ks = np.vstack([RNG.normal(size=(50, 4096)), np.eye(50, 4096)]), [64, 128, 256, 512, 1024, 2048]
    for kind in PROJECTIONS:
        projected = (RandomProjection(k, kind=kind, random_state=0).fit_transform(X) for k in ks)
        axes.loglog(
            ks, [np.abs((pdist(Z) / pdist(X)) ** 2 - 1).max() for Z in projected], "o-", label=kind, markersize=3
        )
    axes.loglog(ks, [bounds.jl_distortion(100, k, 0.05) for k in ks], "k:", label="JL bound")
    axes.set(title="Worst distortion, 100 points", xlabel="k", ylabel="change of a squared distance")


def margin(axes: Any) -> None:
    y, ks = np.arange(300) % 2, [16, 32, 64, 128, 256, 512]
    for true in 0.2, 0.4, 0.7:
        rest = RNG.normal(size=(300, 3000))
        X = np.column_stack(
            [true * (2 * y - 1), (1 - true**2) ** 0.5 * rest / np.linalg.norm(rest, axis=1, keepdims=True)]
        )

        def kept(k: int, X: np.ndarray = X) -> float:
            try:
                return 1 / np.linalg.norm(
                    SamplingSVC(np.inf).fit(RandomProjection(k, random_state=0).fit_transform(X), y).coef_
                )
            except InputError:
                return 0.0

        axes.semilogx(ks, [kept(k) / true for k in ks], "o-", label=f"margin / radius = {true}")
    axes.set(title="Margin kept", xlabel="k", ylabel="share of the margin")


def sampling(violators: Any, rounds: Any) -> None:
    sizes = [10**4, 3 * 10**4, 10**5, 3 * 10**5, 10**6, 3 * 10**6]
    for label, C, shift in ("separable, hard margin", np.inf, 12), ("overlapping, C = 1", 1, 2):
        histories = []
        for n in sizes:
            X, y = RNG.standard_normal((n, 20), np.float32), np.arange(n) % 2
            X[:, 0] += shift * y
            histories.append(SamplingSVC(C, working_set_size=2000, random_state=0).fit(X, y).history_)
        rounds.semilogx(sizes, list(map(len, histories)), "o-", label=label)
        if np.isinf(C):
            violators.loglog(sizes, [history[0]["n_violators"] for history in histories], "o-", label=label)
    violators.loglog(sizes, [21 * (n - 2000) / 2001 for n in sizes], "k:", label="(d + 1)(n - r) / (r + 1)")
    violators.set(title="Violators of a sample of r = 2,000", xlabel="rows", ylabel="violators")
    rounds.set(title="Rounds of the sampling SVM, d = 20", xlabel="rows", ylabel="rounds", ylim=0)


def kernel_error(axes: Any) -> None:
    X, widths = sp.random_array((60, 2000), density=0.02, format="csr", rng=RNG), [128, 512, 2048, 8192, 32768]
    gamma = 0.5 / (X * X).sum(axis=1).mean()
    maps = {
        kind: lambda D, kind=kind: RandomFeatures(D, gamma=gamma, kind=kind, random_state=0).fit_transform(X)
        for kind in ("fourier", "fastfood", "sparse")
    }
    for s in 8, 64:
        maps[f"sparse, fixed at {s} a column"] = lambda D, s=s: SparseFourier(
            FeatureDesign(0, D, 2000, "rbf", gamma, 1, 0, 1, s)
        )(X)
    for label, features in maps.items():
        axes.loglog(
            widths,
            [np.sqrt(np.mean((Z @ Z.T - rbf_kernel(X, gamma=gamma)) ** 2)) for Z in map(features, widths)],
            "o-",
            label=label,
        )
    axes.set(title="RBF kernel on rows of 40 entries", xlabel="D", ylabel="root mean square error")


def negative_dependence(axes: Any) -> None:
    ks, loads, signed = [2, 4, 8, 16, 32], [], []
    for k in ks:
        # Two rows of R, in 20,000 independent groups of 20 columns.
        R = KaneNelson(0, k, 20 * 20_000, nonzeros=1).lift(np.eye(k)[:, :2]).reshape(20_000, 20, 2)
        loads.append(np.corrcoef(np.abs(R).sum(axis=1).T)[0, 1])
        signed.append(np.corrcoef(np.maximum(R[:, 0, 0], 0), np.minimum(R[:, 0, 1], 0))[0, 1])
    axes.semilogx(ks, loads, "o-", label="unsigned loads")
    axes.semilogx(ks, [-1 / (k - 1) for k in ks], "k:", label="-1 / (k - 1)")
    axes.semilogx(ks, signed, "o-", label="signed: max(V1, 0) and min(V2, 0)")
    axes.set(title="Dependence of two hashed coordinates", xlabel="k", ylabel="correlation")


def all_claims(figure: Any) -> None:
    panels = figure.subplots(2, 3).ravel()
    distortion(panels[0])
    margin(panels[1])
    kernel_error(panels[2])
    sampling(panels[3], panels[4])
    negative_dependence(panels[5])
