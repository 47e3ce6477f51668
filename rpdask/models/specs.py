"""A model's parts as named fields, and back. Only the classes listed here are ever built.

The kinds and the fields are the model format: renaming one needs a new version, and a migration.
"""

from dataclasses import fields, is_dataclass
from typing import Any

from rpdask.maps.centres import CentreDistances
from rpdask.maps.compression import SideBySide
from rpdask.maps.features import FEATURES
from rpdask.maps.features.design import Design
from rpdask.maps.kernels import Kernel, KernelCombinations
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.projections.principal import Principal
from rpdask.maps.scalers import LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.maps.scores import LinearScores
from rpdask.maps.votes import PairVotes
from rpdask.models.heads import Head, Probabilities, Rejection
from rpdask.models.model import Coordinates

STEPS: dict[str, type] = {
    "scale_columns": ScaleColumns,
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
    "kernel": KernelCombinations,
    "pair_votes": PairVotes,
}
PARTS: dict[str, type] = {
    "head": Head,
    "probabilities": Probabilities,
    "rejection": Rejection,
    "kernel": Kernel,
    "design": Design,
}
"""What is not a step goes by the name of the field that holds it."""
_KINDS = {kind: name for name, kind in STEPS.items()}


def field_names(kind: Any) -> list[str]:
    return [own.name for own in fields(kind)] if is_dataclass(kind) else list(kind._fields)


def to_spec(value: Any) -> Any:
    """Of a step, a head or a list of steps. Arrays stay as they are."""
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
