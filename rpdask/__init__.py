"""Classify data that is too wide or too long for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from rpdask import bounds as bounds
    from rpdask import lptype as lptype
    from rpdask.datasets.dataset import Dataset as Dataset
    from rpdask.datasets.stores import open_dataset as open_dataset
    from rpdask.errors import InputError as InputError
    from rpdask.estimators.auto import AutoClassifier as AutoClassifier
    from rpdask.estimators.binning import RandomBins as RandomBins
    from rpdask.estimators.discriminant import CompressiveFLD as CompressiveFLD
    from rpdask.estimators.discriminant import KernelFLD as KernelFLD
    from rpdask.estimators.evaluation import evaluate as evaluate
    from rpdask.estimators.inspection import predict_table as predict_table
    from rpdask.estimators.inspection import top_features as top_features
    from rpdask.estimators.linear import LogisticRegression as LogisticRegression
    from rpdask.estimators.linear import SamplingSVC as SamplingSVC
    from rpdask.estimators.persistence import encode as encode
    from rpdask.estimators.persistence import export as export
    from rpdask.estimators.persistence import load as load
    from rpdask.estimators.persistence import save as save
    from rpdask.estimators.planning import plan as plan
    from rpdask.estimators.reasons import column_importance as column_importance
    from rpdask.estimators.search import fit_and_validate as fit_and_validate
    from rpdask.estimators.transformers import RandomFeatures as RandomFeatures
    from rpdask.estimators.transformers import RandomProjection as RandomProjection
    from rpdask.estimators.transformers import Scaler as Scaler
    from rpdask.estimators.unsupervised import PCA as PCA
    from rpdask.estimators.unsupervised import KMeans as KMeans
    from rpdask.estimators.unsupervised import NearestNeighbors as NearestNeighbors
    from rpdask.ingestion.ingest import ingest as ingest
    from rpdask.reports.page import write_report as write_report

# Imported on first use, so that a worker loads only what its tasks need.
_HOMES = {
    "AutoClassifier": "estimators.auto",
    "CompressiveFLD": "estimators.discriminant",
    "Dataset": "datasets.dataset",
    "InputError": "errors",
    "KMeans": "estimators.unsupervised",
    "KernelFLD": "estimators.discriminant",
    "LogisticRegression": "estimators.linear",
    "NearestNeighbors": "estimators.unsupervised",
    "PCA": "estimators.unsupervised",
    "RandomBins": "estimators.binning",
    "RandomFeatures": "estimators.transformers",
    "RandomProjection": "estimators.transformers",
    "SamplingSVC": "estimators.linear",
    "Scaler": "estimators.transformers",
    "column_importance": "estimators.reasons",
    "encode": "estimators.persistence",
    "evaluate": "estimators.evaluation",
    "export": "estimators.persistence",
    "fit_and_validate": "estimators.search",
    "predict_table": "estimators.inspection",
    "top_features": "estimators.inspection",
    "write_report": "reports.page",
    "ingest": "ingestion.ingest",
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
