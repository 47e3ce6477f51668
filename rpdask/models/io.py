"""The model format. ``docs/model-format.md`` describes it for those who write a reader.

Only the classes listed here are ever built. Their kinds and fields are the format: renaming one needs a new version,
and a migration.
"""

from dataclasses import fields, is_dataclass
from typing import Any

from rpdask import __version__
from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.models import migrations
from rpdask.models.head import Head, Probabilities, Rejection
from rpdask.models.model import Coordinates, EstimatorRecord, Fitted, Model, Saved
from rpdask.store.commit import new_archive
from rpdask.store.manifest import ArchiveWriter, decode, encode, open_archive
from rpdask.store.paths import PathLike
from rpdask.transforms.auto_scaling import AutoScaling
from rpdask.transforms.bins.fields import Codes, Levels, Ranks
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.bins.terms import Terms
from rpdask.transforms.cells import Cells, CellVotes
from rpdask.transforms.distances import CentreDistances
from rpdask.transforms.features import FEATURES, FeatureDesign
from rpdask.transforms.kernels import Kernel, KernelCombinations, PairVotes
from rpdask.transforms.projections import PROJECTIONS
from rpdask.transforms.projections.base import Principal, SideBySide
from rpdask.transforms.scalers import LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.transforms.sparse_scores import SparseScores
from rpdask.transforms.step import LinearScores

STEPS: dict[str, type] = {
    "scale_columns": ScaleColumns,
    "auto_scaling": AutoScaling,
    "bins": Bins,
    "ranks": Ranks,
    "codes": Codes,
    "levels": Levels,
    "log_columns": LogColumns,
    "unit_length": UnitLength,
    "tfidf": TfIdf,
    "lognorm": LogNorm,
    **{f"{name}_projection": kind for name, kind in PROJECTIONS.items()},
    "principal_projection": Principal,
    "centre_distances": CentreDistances,
    **{f"{name}_features": kind for name, (kind, _) in FEATURES.items()},
    "side_by_side": SideBySide,
    "coordinates": Coordinates,
    "linear": LinearScores,
    "sparse_linear": SparseScores,
    "kernel": KernelCombinations,
    "pair_votes": PairVotes,
    "cell_votes": CellVotes,
}
PARTS: dict[str, type] = {
    "head": Head,
    "probabilities": Probabilities,
    "rejection": Rejection,
    "kernel": Kernel,
    "design": FeatureDesign,
    "terms": Terms,
    "cells": Cells,
}
"""What is not a step goes by the name of the field that holds it."""
_KINDS = {kind: name for name, kind in STEPS.items()}


def field_names(kind: Any) -> list[str]:
    return [known.name for known in fields(kind)] if is_dataclass(kind) else list(kind._fields)


def to_spec(value: Any) -> Any:
    """Return the fields of a step, a head or a list of steps. Arrays stay as they are."""
    if type(value) in _KINDS or type(value) in PARTS.values():
        spec = {name: to_spec(getattr(value, name)) for name in field_names(value)}
        return {"kind": _KINDS[type(value)], **spec} if type(value) in _KINDS else spec
    return list(map(to_spec, value)) if isinstance(value, list | tuple) else value


def from_spec(spec: Any, field: str = "") -> Any:
    """``field`` is the name under which it was found."""
    if isinstance(spec, list):
        return tuple(map(from_spec, spec))
    if not isinstance(spec, dict):
        return spec
    kind = STEPS[spec["kind"]] if "kind" in spec else PARTS[field]
    return kind(**{name: from_spec(value, name) for name, value in spec.items() if name != "kind"})


def write_model(saved: Saved, path: PathLike, overwrite: bool) -> None:
    content = _content(saved) | {"written_by": __version__}
    with new_archive(path, overwrite) as staging:
        archive = ArchiveWriter(staging)
        archive.close("model", {name: encode(value, archive, name) for name, value in content.items()})


def _content(saved: Saved) -> dict[str, Any]:
    """What predicting needs comes first, as one model. The rest makes estimators of it again."""
    model = saved.model
    updating = [record.fitted.updating for record in saved.records]
    return {
        "n_features": model.n_features,
        "schema": model.schema.as_plain(),
        "steps": to_spec(model.steps),
        "head": to_spec(model.head),
        "estimators": [_describe(record, first=number == 0) for number, record in enumerate(saved.records)],
        "pipeline": saved.pipeline,
        **({"updating": updating} if any(updating) else {}),
    }


def _describe(record: EstimatorRecord, first: bool) -> dict[str, Any]:
    return {
        "class": record.name,
        "settings": record.settings,
        "facts": record.fitted.facts,
        "maps": to_spec(record.fitted.maps),
        "schema": None if first else record.fitted.model.schema.as_plain(),
        "output": record.output,
        "notes": {},
        "attached": {},
    }


def read_model(path: PathLike) -> Saved:
    archive = open_archive(path, "model")
    try:
        if archive.manifest["format_version"] == 1:
            return migrations.migrated(archive)
        return _read({name: decode(value, archive) for name, value in archive.manifest.items() if name != "arrays"})
    except (KeyError, TypeError) as error:
        raise unknown_content(path, error) from error


def unknown_content(path: PathLike, error: Exception) -> InputError:
    return InputError(f"{path} holds something that this rpdask does not know ({error}). Upgrade it.")


def _read(content: dict[str, Any]) -> Saved:
    steps = from_spec(content["steps"])
    head = from_spec(content["head"], "head")
    estimators = content["estimators"]
    n_features = content["n_features"]
    records = []
    for number, estimator in enumerate(estimators):
        schema = Schema.from_plain(estimator["schema"] if number else content["schema"])
        if number == len(estimators) - 1:
            model = Model(n_features, schema, steps[number:], head)
        else:  # each of the others is one step
            step = steps[number]
            parts = (step.steps, step.head) if isinstance(step, Coordinates) else ((step,), None)
            model = Model(n_features, schema, *parts)
            n_features = step.width
        updating = content["updating"][number] if "updating" in content else None
        fitted = Fitted(model, estimator["facts"], from_spec(estimator["maps"]), updating)
        notes = migrations.notes_of_format_2(estimator, _read)
        records.append(EstimatorRecord(estimator["class"], estimator["settings"], fitted, estimator["output"], notes))
    return Saved(records, content["pipeline"])
