"""Large data sets that are made on the spot, in the shapes that real jobs have."""

import numpy as np
import scipy.sparse as sp

from rpdask.cli.click_log import click_log
from workflows import fashion_mnist

_BATCH = 25_000


def clicks(n_rows: int = 6_000_000) -> tuple[sp.csr_array, np.ndarray]:
    return click_log(n_rows, hash_bits=22)


def narrow_clicks(n_rows: int) -> tuple[sp.csr_array, np.ndarray]:
    """Their model fits in little memory."""
    return click_log(n_rows, hash_bits=18)


def embeddings(n_rows: int = 500_000, width: int = 1024, n_classes: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Rows of length 1 about a shared direction, with variances that fall slowly. A class has five topics."""
    rng = np.random.default_rng(1)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    mixing = (rotation / np.arange(1, width + 1)[:, None] ** 0.4).astype(np.float32)
    of_classes = rng.normal(0, 0.11, (n_classes, width)).repeat(5, axis=0)
    topics = (rng.normal(0, 0.7, width) + of_classes + rng.normal(0, 0.11, of_classes.shape)).astype(np.float32)
    topic, X = rng.integers(len(topics), size=n_rows), np.empty((n_rows, width), np.float32)
    for start in range(0, n_rows, _BATCH):
        centres, own = topics[topic[start : start + _BATCH]], X[start : start + _BATCH]
        np.matmul(centres + rng.standard_normal(centres.shape, np.float32), mixing, out=own)
        own /= np.linalg.norm(own, axis=1)[:, None]
    return X, topic // 5


def images(n_rows: int = 500_000) -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST's training images, drawn again and again, and each time shifted by up to two pixels."""
    rng, (pixels, labels) = np.random.default_rng(1), fashion_mnist.load()
    framed = np.pad(pixels.reshape(-1, 28, 28).astype(np.float32), [(0, 0), (2, 2), (2, 2)])
    source, shift = rng.integers(len(labels), size=n_rows), rng.integers(25, size=n_rows)
    X = np.empty((n_rows, 28, 28), np.float32)
    for number, (top, left) in enumerate(np.ndindex(5, 5)):
        X[shift == number] = framed[source[shift == number], top : top + 28, left : left + 28]
    return X.reshape(n_rows, -1), labels[source]


def articles(n_rows: int, n_classes: int = 4, seed: int = 1) -> tuple[list[str], np.ndarray]:
    """About 250 bytes each, from 200,000 words whose frequencies fall as one over their rank. A few tell the class."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (200_000, 12), np.uint8)
    words = np.array(
        [row[: 2 + int(np.log(1 + rank) / 1.7)].tobytes().decode() for rank, row in enumerate(letters)], object
    )
    rng, texts = np.random.default_rng(seed), []
    y = rng.integers(n_classes, size=n_rows)
    for start in range(0, n_rows, _BATCH):
        own = y[start : start + _BATCH, None]
        ranks = ((len(words) - n_classes) ** rng.random((len(own), 45))).astype(int)
        ranks = np.where(rng.random(ranks.shape) < 0.25, ranks - ranks % n_classes + own, ranks)
        texts += [f"{' '.join(row[:9]).capitalize()}, {' '.join(row[9:])}." for row in words[ranks]]
    return texts, y
