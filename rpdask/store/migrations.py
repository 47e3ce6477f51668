"""Opening stores of formats 1 and 2. Their manifests are upgraded in memory, and the next append writes today's format.

Format 1
    A missing cell holds no NaN but a marker: its column's mean, changed in the last few bits. Nothing is compressed.
    Of the source files, only fingerprints are listed, under ``sources``.

Format 2
    A source file has the hashes of some of its rows, and no path. Its fingerprint has one checksum, and is followed
    by the selection of its rows. An append left a file that nothing reads now.

What an old store never recorded stays unknown after an append, so `SourceFile` allows for that in today's format too.
"""

from pathlib import Path
from typing import Any

import numpy as np

from rpdask.store.provenance import UNKNOWN_ROWS

OBSOLETE_FILES = ("obs/_index/earlier.json",)  # rpdask wrote these, though no manifest names them
_MARKER_EPSILONS = 13  # a marker is the mean times 1 plus so many machine epsilons
_MARKER_OF_ZERO = 1e-30  # or this, if the mean is zero


def upgrade(manifest: dict[str, Any]) -> None:
    """Bring a store's verified manifest up to today's format, in place.

    Two keys are added that are never saved: ``gap_markers``, and the ``compression`` that appends are to use.
    """
    arrays = manifest["arrays"]
    values = arrays["X/data" if "X/data" in arrays else "X"]
    if manifest["format_version"] == 1:
        manifest["compression"] = "auto"
    if "gaps" not in manifest:
        _upgrade_gaps(manifest, np.dtype(values["dtype"]))
    if manifest["format_version"] <= 2:
        _upgrade_files(manifest)
    for layout in arrays.values():  # an append keeps the layouts of unchanged arrays, so any format may have such
        if layout["checksums"] and layout["shape"][0] % layout["chunk_rows"]:
            layout.setdefault("tail", layout["checksums"][-1])


def _upgrade_gaps(manifest: dict[str, Any], dtype: np.dtype[Any]) -> None:
    """List the features with missing cells and their markers, and put each column's true mean into the schema."""
    columns = manifest["schema"].get("columns", ())
    with_gaps = [column for column in columns if column.get("n_missing")]
    manifest["gaps"] = [column["first"] for column in with_gaps]
    manifest["gap_markers"] = [column["fill"] for column in with_gaps]
    for column in columns:
        if "fill" in column:
            column["fill"] = _mean_of_marker(column["fill"], dtype)


def _mean_of_marker(marker: float, dtype: np.dtype[Any]) -> float:
    if marker == float(dtype.type(_MARKER_OF_ZERO)):
        return 0.0
    return float(dtype.type(marker / (1 + _MARKER_EPSILONS * float(np.finfo(dtype).eps))))


def _upgrade_files(manifest: dict[str, Any]) -> None:
    """Give each source file a record, with its fingerprint and its selection of rows apart."""
    files = [file | _split_fingerprint(file["fingerprint"]) for file in manifest.get("files", [])]
    described = {file["fingerprint"] for file in files}
    for file in map(_split_fingerprint, manifest.pop("sources", [])):
        if file["fingerprint"] not in described:
            files.append(file | {"n_rows": UNKNOWN_ROWS})
    manifest["files"] = files


def _split_fingerprint(text: str) -> dict[str, Any]:
    fingerprint, _, choice = text.partition(" ")
    return {"fingerprint": fingerprint, "choice": choice}


def restore_moved_output(target: Path, leftover: Path) -> None:
    """Put back an output that release 0.2 or earlier had moved aside to replace it when it was killed."""
    if (leftover / "old").exists() and not target.exists():
        (leftover / "old").rename(target)
