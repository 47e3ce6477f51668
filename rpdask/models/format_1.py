"""Reading models of format 1, which held each estimator's attributes under the names that they then had."""

from dataclasses import replace
from typing import Any, NamedTuple

from rpdask.maps.compression import SideBySide
from rpdask.maps.features import FEATURES
from rpdask.maps.features.design import Design
from rpdask.maps.kernels import Kernel, KernelCombinations
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.scalers import LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.maps.votes import PairVotes
from rpdask.models.heads import Head, Probabilities
from rpdask.models.model import Fitted, Model
from rpdask.models.records import Record, Saved, notes_among
from rpdask.store.archive import Archive
from rpdask.store.values import checked_csr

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


def migrated(archive: Archive) -> Saved:
    records: list[Record] = []

    def numbered(part: Any) -> Any:
        if not isinstance(part, _Estimator):
            return part
        if part.name == "Pipeline":
            return [[name, numbered(step)] for name, step in part.attributes]
        records.append(_record(part))
        return len(records) - 1

    return Saved(records, numbered(_decode(archive.manifest["model"], archive)))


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


def _record(old: _Estimator) -> Record:
    own, settings = old.attributes, old.settings
    from_frame = "feature_names_in_" in own and not own.get("_names_from_file")
    model = Model(own["n_features_in_"], own["_schema"] | ({"from_frame": True} if from_frame else {}))
    if "classes_" in own:
        fitted = _classifier(old, model)
    else:
        fitted = Fitted(replace(model, steps=(_step(old),)), {"kind": own["kind_"]} if old.name == "Scaler" else {})
    output = own.get("_sklearn_output_config", {}).get("transform")
    return Record(old.name, settings, fitted, output, notes_among(own, settings))


def _step(old: _Estimator) -> Step:
    own = old.attributes
    if old.name == "RandomProjection":
        return PROJECTIONS[own["kind_"]](own["seed_"], own["n_components_"], own["n_features_in_"])
    if old.name == "RandomFeatures":
        return FEATURES[own["kind_"]][0](Design(**own["_design"]))
    if own["scale_"] is not None:
        return ScaleColumns(own["scale_"], own["mean_"])
    if own["idf_"] is not None:
        return TfIdf(own["idf_"])
    return (UnitLength if own["kind_"] == "l2" else LogNorm)(own["n_features_in_"])


def _classifier(old: _Estimator, model: Model) -> Fitted:
    own = old.attributes
    maps = tuple(map(_step, own.get("_maps", ())))
    facts = {name: own[f"{name}_"] for name in _FACTS if f"{name}_" in own}
    if maps:
        facts["map_settings"] = own["_maps"][0].settings
    head = Head(own["classes_"], _scores(old))
    if "_axes" in own:
        coordinates = LinearScores(own["_axes"], own["_axes_offsets"])
        head = replace(head, probabilities=Probabilities.of_log_odds(len(head.classes)), coordinates=coordinates)
    elif own.get("_calibration"):
        head = replace(head, probabilities=Probabilities(*own["_calibration"]))
    mapped = maps and (own.get("_kernel") or own["_compressed"])
    return Fitted(replace(model, steps=(SideBySide(maps),) if mapped else (), head=head), facts, maps, _updating(own))


def _scores(old: _Estimator) -> LinearScores | KernelCombinations | PairVotes:
    own = old.attributes
    if not own.get("_kernel"):
        return LinearScores(own["_weights"], own["intercept_"])
    kernel, coefficients = Kernel(**own["_kernel"]), (own["dual_coef_"], own["intercept_"])
    if old.name == "KernelFLD":
        return KernelCombinations(kernel, own["landmarks_"], *coefficients)
    return PairVotes(kernel, own["support_"], own["support_vectors_"], own["n_support_"], *coefficients)


def _updating(own: Attributes) -> dict[str, Any] | None:
    if own.get("_statistics"):
        moments, *rest = own["_statistics"]
        named = [dict(zip(("counts", "means", "scatter", "third", "fourth"), one, strict=True)) for one in moments]
        return dict(zip(("moments", "columns", "sample", "sample_y", "tickets"), (named, *rest), strict=True))
    if own.get("_projected") and not own["_kernel"]:
        return dict(zip(("weights", "intercepts"), own["_projected"], strict=True))
    return None
