"""The model format. ``docs/model-format.md`` describes it for those who write a reader."""

from typing import Any

from rpdask import __version__
from rpdask.errors import InputError
from rpdask.models import format_1
from rpdask.models.model import Coordinates, Fitted, Model
from rpdask.models.records import Record, Saved
from rpdask.models.specs import from_spec, to_spec
from rpdask.store.archive import ArchiveWriter, open_archive
from rpdask.store.commit import new_archive
from rpdask.store.locations import PathLike
from rpdask.store.values import decode, encode


def write_model(saved: Saved, path: PathLike, overwrite: bool) -> None:
    content = _content(saved) | {"written_by": __version__}
    with new_archive(path, overwrite) as draft:
        archive = ArchiveWriter(draft)
        archive.close("model", {name: encode(value, archive, name) for name, value in content.items()})


def _content(saved: Saved) -> dict[str, Any]:
    """What predicting needs comes first, as one model. The rest makes estimators of it again."""
    model, updating = saved.model, [record.fitted.updating for record in saved.records]
    return {
        "n_features": model.n_features,
        "schema": model.schema,
        "steps": to_spec(model.steps),
        "head": to_spec(model.head),
        "estimators": [_describe(record, first=number == 0) for number, record in enumerate(saved.records)],
        "pipeline": saved.pipeline,
        **({"updating": updating} if any(updating) else {}),
    }


def _describe(record: Record, first: bool) -> dict[str, Any]:
    return {
        "class": record.name,
        "settings": record.settings,
        "facts": record.fitted.facts,
        "maps": to_spec(record.fitted.maps),
        "schema": None if first else record.fitted.model.schema,
        "output": record.output,
        "notes": {name: value for name, value in record.notes.items() if not isinstance(value, Saved)},
        "attached": {name: _content(value) for name, value in record.notes.items() if isinstance(value, Saved)},
    }


def read_model(path: PathLike) -> Saved:
    archive = open_archive(path, "model")
    try:
        if archive.manifest["format_version"] == 1:
            return format_1.migrated(archive)
        return _read({name: decode(value, archive) for name, value in archive.manifest.items() if name != "arrays"})
    except (KeyError, TypeError) as error:
        raise unknown_content(path, error) from error


def unknown_content(path: PathLike, error: Exception) -> InputError:
    return InputError(f"{path} holds something that this rpdask does not know ({error}). Upgrade it.")


def _read(content: dict[str, Any]) -> Saved:
    steps, head = from_spec(content["steps"]), from_spec(content["head"], "head")
    estimators, n_features, records = content["estimators"], content["n_features"], []
    for number, estimator in enumerate(estimators):
        schema = estimator["schema"] if number else content["schema"]
        if number == len(estimators) - 1:
            model = Model(n_features, schema, steps[number:], head)
        else:  # each of the others is one step
            step = steps[number]
            parts = (step.steps, step.head) if isinstance(step, Coordinates) else ((step,), None)
            model, n_features = Model(n_features, schema, *parts), step.width
        updating = content["updating"][number] if "updating" in content else None
        fitted = Fitted(model, estimator["facts"], from_spec(estimator["maps"]), updating)
        notes = estimator["notes"] | {name: _read(value) for name, value in estimator["attached"].items()}
        records.append(Record(estimator["class"], estimator["settings"], fitted, estimator["output"], notes))
    return Saved(records, content["pipeline"])
