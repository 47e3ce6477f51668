"""Fashion-MNIST (Xiao, Rasul and Vollgraf), from Debian's package or the folder that FASHION_MNIST names."""

import gzip
import os
from pathlib import Path

import numpy as np

from workflows.datasets import MissingData

SHIRT = 6


def load(part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """``part`` is "train" or "t10k". Pixels run from 0 to 1."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise MissingData("Install the package dataset-fashion-mnist, or set FASHION_MNIST to a folder with its files.")
    images, labels = (
        gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)
