"""Classify data that is too wide or too long for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from rpdask import bounds as bounds
    from rpdask import lptype as lptype
    from rpdask.datasets.dataset import Dataset as Dataset
    from rpdask.datasets.ingestion import ingest as ingest
    from rpdask.datasets.stores import open_dataset as open_dataset
    from rpdask.errors import InputError as InputError
    from rpdask.estimators.evaluation import evaluate as evaluate
    from rpdask.estimators.exporting import encode as encode
    from rpdask.estimators.exporting import export as export
    from rpdask.estimators.features import RandomFeatures as RandomFeatures
    from rpdask.estimators.fld import CompressiveFLD as CompressiveFLD
    from rpdask.estimators.inspection import top_features as top_features
    from rpdask.estimators.kernel_fld import KernelFLD as KernelFLD
    from rpdask.estimators.kmeans import KMeans as KMeans
    from rpdask.estimators.logistic import LogisticRegression as LogisticRegression
    from rpdask.estimators.neighbours import NearestNeighbors as NearestNeighbors
    from rpdask.estimators.pca import PCA as PCA
    from rpdask.estimators.persistence import load as load
    from rpdask.estimators.persistence import save as save
    from rpdask.estimators.planning import plan as plan
    from rpdask.estimators.predictions import predict_table as predict_table
    from rpdask.estimators.projection import RandomProjection as RandomProjection
    from rpdask.estimators.scaler import Scaler as Scaler
    from rpdask.estimators.svc import SamplingSVC as SamplingSVC
    from rpdask.estimators.tuning import fit_and_validate as fit_and_validate
    from rpdask.reports.page import write_report as write_report

# Imported on first use, so that a worker loads only what its tasks need.
_HOMES = {
    "CompressiveFLD": "estimators.fld",
    "Dataset": "datasets.dataset",
    "InputError": "errors",
    "KMeans": "estimators.kmeans",
    "KernelFLD": "estimators.kernel_fld",
    "LogisticRegression": "estimators.logistic",
    "NearestNeighbors": "estimators.neighbours",
    "PCA": "estimators.pca",
    "RandomFeatures": "estimators.features",
    "RandomProjection": "estimators.projection",
    "SamplingSVC": "estimators.svc",
    "Scaler": "estimators.scaler",
    "encode": "estimators.exporting",
    "evaluate": "estimators.evaluation",
    "export": "estimators.exporting",
    "fit_and_validate": "estimators.tuning",
    "predict_table": "estimators.predictions",
    "top_features": "estimators.inspection",
    "write_report": "reports.page",
    "ingest": "datasets.ingestion",
    "load": "estimators.persistence",
    "open_dataset": "datasets.stores",
    "plan": "estimators.planning",
    "save": "estimators.persistence",
}
_MODULES = ["bounds", "lptype"]
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"rpdask.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'rpdask' has no attribute {name!r}")
    return getattr(import_module(f"rpdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
