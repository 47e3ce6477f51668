"""Neighbours, clusters and components. Ours read a store; peers get the rows in memory."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn import cluster, decomposition
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances_argmin_min

from rpdask import PCA, KMeans, NearestNeighbors, RandomProjection
from workflows import fashion_mnist
from workflows.benchmarks import workloads
from workflows.benchmarks.places import stored
from workflows.benchmarks.timing import best_time, judge, report, require
from workflows.datasets import folder, text

_QUERIES = 2000


def _race_neighbours(name: str, X: np.ndarray, queries: np.ndarray, goal: float) -> None:
    import faiss

    def theirs() -> np.ndarray:
        (index := faiss.IndexFlatL2(X.shape[1])).add(X)
        return index.search(queries, 10)[1]

    with stored(X) as store:
        ours, (distances, _) = best_time(lambda: NearestNeighbors(10, random_state=0).fit(store).kneighbors(queries), 3)
    seconds, rows = best_time(theirs, 2)
    true = np.sort(np.linalg.norm(X[rows].astype(float) - queries[:, None], axis=2), axis=1)
    recall = np.mean(distances <= true[:, -1:] * (1 + 1e-9))  # by distance, since rows may be equally near
    require(recall >= 0.995, "the neighbours")
    report(f"{name}: rpdask", ours, remark=f"recall {recall:.4f}")
    report("faiss's exact search", seconds, ours)
    judge(f"neighbours in {name} / faiss", ours, seconds, goal)


def neighbours() -> None:
    """10 neighbours of 2,000 test images among 500,000 images; and among 100,000 rows of pure noise"""
    _race_neighbours("images", workloads.images()[0], fashion_mnist.load("t10k")[0][:_QUERIES].astype(np.float32), 3)
    noise = np.random.default_rng(0).standard_normal((100_000 + _QUERIES, 784), np.float32)
    _race_neighbours("noise", noise[_QUERIES:], noise[:_QUERIES], 1)


def neighbours_kept() -> None:
    """the share of the ten nearest of Fashion-MNIST's images that stay so at k = 128, for 2,000 test images"""
    X, queries = fashion_mnist.load()[0], fashion_mnist.load("t10k")[0][:_QUERIES]
    true = NearestNeighbors(10).fit(X).kneighbors(queries)[1]
    for projection in PCA(128, random_state=0), RandomProjection(128, random_state=0):
        rows = NearestNeighbors(10).fit(projection.fit_transform(X)).kneighbors(projection.transform(queries))[1]
        print(f"  {type(projection).__name__}: {(true[:, :, None] == rows[:, None]).any(axis=2).mean():.1%}")


def _inertia(X: np.ndarray, centres: np.ndarray) -> float:
    return float(np.square(pairwise_distances_argmin_min(X, centres.astype(X.dtype))[1], dtype=float).sum())


def clusters() -> None:
    """50 clusters of 500,000 images"""
    X = workloads.images()[0]
    with stored(X) as store:
        ours, model = best_time(partial(KMeans(50, random_state=0).fit, store), 2)
    seconds, peer = best_time(partial(cluster.KMeans(50, random_state=0).fit, X), 1)
    excess = _inertia(X, model.cluster_centers_) / _inertia(X, peer.cluster_centers_) - 1
    require(excess <= 0.01, "the inertia")
    report("rpdask", ours, remark=f"inertia {excess:+.2%}")
    report("scikit-learn's KMeans", seconds, ours)
    judge("50 clusters / scikit-learn", ours, seconds, 5)


def _variance(X: Any, components: np.ndarray) -> float:
    return float((X @ components.T.astype(X.dtype)).var(axis=0, dtype=float).sum())


def _race_components(name: str, X: Any, peers: dict[str, Any]) -> None:
    with stored(X) as store:
        ours, model = best_time(partial(PCA(50, random_state=0).fit, store), 4)
    results = {title: best_time(fit, 2) for title, fit in peers.items()}
    variances = {title: _variance(X, np.asarray(peer.components_)) for title, (_, peer) in results.items()}
    best = max(variances.values())
    require((share := _variance(X, model.components_) / best) >= 0.998, "the variance")
    report(f"{name}: rpdask", ours, remark=f"{share:.2%} of the variance")
    for title, (seconds, _) in results.items():
        report(title, seconds, ours, f"{variances[title] / best:.2%}")
    fastest = min(seconds for title, (seconds, _) in results.items() if variances[title] >= 0.998 * best)
    judge(f"50 components of {name} / the fastest peer", ours, fastest, 2)


def components() -> None:
    """50 principal components of 500,000 images, and of IMDB's tf-idf"""
    from dask_ml.decomposition import PCA as DaskPCA

    X = workloads.images()[0]
    rows, peer = da.from_array(X, (50_000, -1), name=False), DaskPCA(50, svd_solver="randomized", iterated_power=2)
    peers = {"scikit-learn": partial(decomposition.PCA(50).fit, X), "dask-ml": partial(peer.fit, rows)}
    _race_components("images", X, peers)
    X = TfidfTransformer(sublinear_tf=True).fit_transform(text(folder(), "imdb")[0])
    _race_components("IMDB", X, {"scikit-learn": partial(decomposition.PCA(50, random_state=0).fit, X)})


BENCHMARKS = [neighbours, neighbours_kept, clusters, components]
