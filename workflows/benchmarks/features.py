"""Random features of the RBF kernel."""

from importlib.util import find_spec

import numpy as np
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics.pairwise import rbf_kernel

from rpdask import RandomFeatures
from workflows.benchmarks.timing import best_time, judge, memory_limit, report, require


def random_features() -> None:
    """10,000 x 1,024 float32 to 16,384"""
    X, D, gamma = np.random.default_rng(0).standard_normal((10_000, 1024), np.float32), 16_384, 1 / 2048
    contenders = {
        f"rpdask {kind}": RandomFeatures(D, gamma=gamma, kind=kind) for kind in ("fastfood", "fourier", "sparse")
    }
    contenders["RBFSampler"] = RBFSampler(gamma=gamma, n_components=D)
    if find_spec("sklearn_extra"):
        from sklearn_extra.kernel_approximation import Fastfood

        contenders["scikit-learn-extra Fastfood"] = Fastfood(
            sigma=(2 * gamma) ** -0.5, n_components=D // 2, tradeoff_mem_accuracy="accuracy"
        )
    times = {}
    for name, features in contenders.items():
        seconds, Z = best_time(lambda features=features: features.set_params(random_state=0).fit_transform(X))
        error = np.sqrt(np.mean(np.square(Z[:300] @ Z[:300].T - rbf_kernel(X[:300], gamma=gamma))))
        require(error < 2 / D**0.5, f"{name} is off by {error:.3f}")
        times[name] = seconds
        report(name, seconds, times["rpdask fastfood"], f"kernel off by {error:.4f}")
    memory_limit(Z.nbytes, times["rpdask fastfood"], "moving the output")
    judge("Fastfood / RBFSampler", times["rpdask fastfood"], times["RBFSampler"], 12)


BENCHMARKS = [random_features]
