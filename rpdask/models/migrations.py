"""Opening old models.

Format 1 held each estimator's attributes under the names that they then had. In it, and in format 2 as release 0.2
wrote it, a model also kept any attributes that its user had added.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.encoding.schema import Schema
from rpdask.models.head import Head, Probabilities
from rpdask.models.model import EstimatorRecord, Fitted, Model, Saved
from rpdask.store.manifest import Archive, checked_csr
from rpdask.transforms.features import FEATURES, FeatureDesign
from rpdask.transforms.kernels import Kernel, KernelCombinations, PairVotes
from rpdask.transforms.projections import PROJECTIONS
from rpdask.transforms.projections.base import SideBySide
from rpdask.transforms.scalers import LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.transforms.step import LinearScores, Step

Attributes = dict[str, Any]
_SETTINGS = {
    "Scaler": "kind center",
    "RandomProjection": "n_components kind eps random_state",
    "RandomFeatures": "n_components kernel gamma kind degree coef0 nu random_state",
    "CompressiveFLD": "n_components projection n_projections shrinkage priors refine random_state",
    "KernelFLD": "n_components kernel gamma degree coef0 compression shrinkage priors random_state",
    "SamplingSVC": "C kernel gamma degree coef0 n_components projection refine tol max_rounds max_time "
    "working_set_size class_weight probability warm_start random_state",
}
_SET_BY_A_FIT = (
    "n_features_in_ classes_ intercept_ landmarks_ dual_coef_ support_ support_vectors_ n_support_ kind_ n_components_ "
    "seed_ gamma_ nonzeros_ mean_ scale_ idf_ _schema _names_from_file _design _maps _compressed _weights _kernel "
    "_axes _axes_offsets _statistics _projected _calibration _sklearn_output_config"
)
_FACTS = ("shrinkage", "priors", "residual", "duality_gap", "converged", "history")


class _Estimator(NamedTuple):
    name: str
    attributes: Any

    @property
    def settings(self) -> dict[str, Any]:
        values = {name: self.attributes[name] for name in _SETTINGS[self.name].split() if name in self.attributes}
        if isinstance(projection := values.get("projection"), _Estimator):
            values["projection"] = {"class": projection.name, "settings": projection.settings}
        return values


def notes_of_format_2(estimator: Attributes, read: Callable[[Attributes], Saved]) -> Attributes:
    return estimator["notes"] | {name: read(content) for name, content in estimator["attached"].items()}


def migrated(archive: Archive) -> Saved:
    return _saved(_decode(archive.manifest["model"], archive))


def _saved(model: _Estimator) -> Saved:
    records: list[EstimatorRecord] = []

    def numbered(part: Any) -> Any:
        if not isinstance(part, _Estimator):
            return part
        if part.name == "Pipeline":
            return [[name, numbered(step)] for name, step in part.attributes]
        records.append(_record(part))
        return len(records) - 1

    return Saved(records, numbered(model))


def _decode(value: Any, archive: Archive) -> Any:
    """Every JSON object was ``{type: content}``."""
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    match next(iter(value.items())):
        case "float", text:
            return float(text)
        case "dict", pairs:
            return dict(_decode(pairs, archive))
        case "array", name:
            return archive.read(name)
        case "objects", name:
            return archive.read(name).astype(object)
        case "csr", parts:
            return checked_csr(*_decode(parts, archive))
        case "Pipeline", steps:
            return _Estimator("Pipeline", _decode(steps, archive))
        case name, attributes:
            return _Estimator(name, {key: _decode(item, archive) for key, item in attributes.items()})


def _record(old: _Estimator) -> EstimatorRecord:
    values = old.attributes
    schema = Schema.from_plain(values["_schema"])
    if "feature_names_in_" in values and schema.feature_names is not None and not values.get("_names_from_file"):
        schema = replace(schema, from_frame=True)
    model = Model(values["n_features_in_"], schema)
    if "classes_" in values:
        fitted = _classifier(old, model)
    else:
        fitted = Fitted(replace(model, steps=(_step(old),)), {"kind": values["kind_"]})
    output = values.get("_sklearn_output_config", {}).get("transform")
    return EstimatorRecord(old.name, old.settings, fitted, output, _notes(old))


def _notes(old: _Estimator) -> Attributes:
    values = old.attributes
    ours = {*old.settings, *_SET_BY_A_FIT.split(), *(f"{name}_" for name in _FACTS)}
    if np.array_equal(values.get("feature_names_in_", ()), values["_schema"].get("feature_names", ())):
        ours.add("feature_names_in_")
    notes = {name: value for name, value in values.items() if name not in ours}
    return {name: _saved(value) if isinstance(value, _Estimator) else value for name, value in notes.items()}


def _step(old: _Estimator) -> Step:
    values = old.attributes
    if old.name == "RandomProjection":
        return PROJECTIONS[values["kind_"]](values["seed_"], values["n_components_"], values["n_features_in_"])
    if old.name == "RandomFeatures":
        return FEATURES[values["kind_"]][0](FeatureDesign(**values["_design"]))
    if values["scale_"] is not None:
        return ScaleColumns(values["scale_"], values["mean_"])
    if values["idf_"] is not None:
        return TfIdf(values["idf_"])
    return (UnitLength if values["kind_"] == "l2" else LogNorm)(values["n_features_in_"])


def _classifier(old: _Estimator, model: Model) -> Fitted:
    values = old.attributes
    maps = tuple(map(_step, values.get("_maps", ())))
    facts = {name: values[f"{name}_"] for name in _FACTS if f"{name}_" in values}
    if maps:
        facts["map_settings"] = values["_maps"][0].settings
    head = Head(values["classes_"], _scores(old))
    if "_axes" in values:
        coordinates = LinearScores(values["_axes"], values["_axes_offsets"])
        head = replace(head, probabilities=Probabilities.of_log_odds(len(head.classes)), coordinates=coordinates)
    elif values.get("_calibration"):
        head = replace(head, probabilities=Probabilities(*values["_calibration"]))
    mapped = maps and (values.get("_kernel") or values["_compressed"])
    return Fitted(
        replace(model, steps=(SideBySide(maps),) if mapped else (), head=head), facts, maps, _updating(values)
    )


def _scores(old: _Estimator) -> LinearScores | KernelCombinations | PairVotes:
    values = old.attributes
    if not values.get("_kernel"):
        return LinearScores(values["_weights"], values["intercept_"])
    kernel = Kernel(**values["_kernel"])
    coefficients = values["dual_coef_"], values["intercept_"]
    if old.name == "KernelFLD":
        return KernelCombinations(kernel, values["landmarks_"], *coefficients)
    return PairVotes(kernel, values["support_"], values["support_vectors_"], values["n_support_"], *coefficients)


def _updating(values: Attributes) -> dict[str, Any] | None:
    if values.get("_statistics"):
        moments, *rest = values["_statistics"]
        named = [dict(zip(("counts", "means", "scatter", "third", "fourth"), one, strict=True)) for one in moments]
        return dict(zip(("moments", "columns", "sample", "sample_y", "tickets"), (named, *rest), strict=True))
    if values.get("_projected") and not values["_kernel"]:
        return dict(zip(("weights", "intercepts"), values["_projected"], strict=True))
    return None
