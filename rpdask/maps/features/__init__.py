"""The random feature maps, by the names that users give them. Each is a `FeatureMap`."""

from rpdask.maps.features.design import FeatureMap
from rpdask.maps.features.exact import Monomials
from rpdask.maps.features.fastfood import Fastfood
from rpdask.maps.features.fourier import Fourier
from rpdask.maps.features.sparse import SparseFourier
from rpdask.maps.features.tensorsketch import TensorSketch

# With the kernels that each approximates.
FEATURES: dict[str, tuple[type[FeatureMap], tuple[str, ...]]] = {
    "fourier": (Fourier, ("rbf", "laplacian", "matern")),
    "fastfood": (Fastfood, ("rbf", "matern")),
    "sparse": (SparseFourier, ("rbf", "matern")),
    "tensorsketch": (TensorSketch, ("poly",)),
    "exact": (Monomials, ("poly",)),
}
