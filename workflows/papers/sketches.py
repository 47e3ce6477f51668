"""Two more uses that Dubhashi's slides name: a stream kept as a sketch, and compressed sensing."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import OrthogonalMatchingPursuit

from rpdask import RandomProjection

_COUNTERS, _BATCHES, _UPDATES_PER_BATCH = 2**20, 40, 25_000
_LENGTH, _MEASUREMENTS, _TRIALS = 1000, 100, 40


def stream_errors(k: int, seed: int, n_batches: int = _BATCHES) -> np.ndarray:
    """After each batch of increments and decrements: the sketch's error in the counters' sum of squares."""
    rng, counters, sketch, errors = np.random.default_rng(seed), np.zeros(_COUNTERS), np.zeros(k), []
    projection = RandomProjection(k, random_state=seed).fit(sp.csr_array((1, _COUNTERS)))
    for _ in range(n_batches):
        places = (_COUNTERS ** rng.random(_UPDATES_PER_BATCH)).astype(int) - 1
        changes = rng.choice([1.0, -1.0], len(places), p=[0.7, 0.3])
        sketch += projection.transform(sp.csr_array((changes, places, [0, len(places)]), (1, _COUNTERS)))[0]
        np.add.at(counters, places, changes)  # only to know the truth
        errors.append(sketch @ sketch / (counters @ counters) - 1)
    return np.array(errors)


def recovered_share(kind: str, n_nonzeros: int, n_trials: int = _TRIALS) -> float:
    """Of random sparse signals: how many orthogonal matching pursuit finds exactly, from their projections."""
    rng, signals = np.random.default_rng(n_nonzeros), np.zeros((n_trials, _LENGTH))
    for signal in signals:
        signal[rng.choice(_LENGTH, n_nonzeros, replace=False)] = rng.normal(size=n_nonzeros)
    projection = RandomProjection(_MEASUREMENTS, kind=kind, random_state=0).fit(signals)
    lengths = np.linalg.norm(R := sp.csr_array(projection.components_).toarray(), axis=0)
    solver = OrthogonalMatchingPursuit(n_nonzero_coefs=n_nonzeros, fit_intercept=False)
    found = solver.fit(R / lengths, projection.transform(signals).T).coef_ / lengths
    return float(np.mean(np.abs(found - signals).max(axis=1) < 1e-6))


def both_uses(figure: Any) -> None:
    stream, sensing = figure.subplots(1, 2)
    ks = [64, 256, 1024, 4096]
    errors = [np.sqrt(np.mean([stream_errors(k, seed)[-1] ** 2 for seed in range(20)])) for k in ks]
    stream.loglog(ks, errors, "o-", label="measured, over 20 streams")
    stream.loglog(ks, [(2 / k) ** 0.5 for k in ks], "k:", label="sqrt(2 / k)")
    title = "A million updates to a million counters"
    stream.set(title=title, xlabel="k, the numbers kept", ylabel="relative error of the sum of squares")
    counts = range(2, 41, 3)
    for kind in "gaussian", "sparse", "srht":
        sensing.plot(counts, [recovered_share(kind, count) for count in counts], "o-", label=kind, markersize=3)
    sensing.axvline(_MEASUREMENTS / (2 * np.log(_LENGTH)), color="k", linestyle=":", label="k / (2 log d)")
    title = "1,000 numbers from 100 measurements"
    sensing.set(title=title, xlabel="non-zeros in the signal", ylabel="share recovered exactly")
