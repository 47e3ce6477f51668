"""On the driver: settle how each column is read, and describe the features that it becomes."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.datasets.frames.assembly import assemble, unspool
from rpdask.errors import InputError
from rpdask.models.schemas import HASH_BUCKETS
from rpdask.native.jit import Array
from rpdask.readers.cells import MISSING, NUMBERS, PLAIN, TEXT, choose_spelling
from rpdask.readers.options import Reading
from rpdask.readers.roles import Roles, assign_roles
from rpdask.readers.survey import CARRIED, MAX_LEVELS, Facts, Frame, Parts, Plan, Survey
from rpdask.readers.weight_cells import WeightCells
from rpdask.store.table import Table

MAX_COLUMNS = 500_000  # each is described in the manifest, which every worker reads
_DENSE_INDICATORS = 512  # with more, and more than numbers, a sparse store is the smaller
_LIKE_NUMBER = re.compile(r"[-+(]?\d+([.,]\d+)?[-)]?|\d+[-/.]\d+[-/.]\d+")


def _settled(plan: Plan, facts: dict[int, Facts], names: list[str], roles: Roles, final: bool) -> Plan:
    open_columns = [place for place, how in plan.items() if how not in (CARRIED, TEXT)]
    evidence = (facts[place].fitting for place in open_columns if facts[place].ambiguous is None)
    known = {fitting[0] for fitting in evidence if fitting and not set(NUMBERS) <= set(fitting)}
    plan = dict(plan)
    for place in open_columns:
        own, trained = facts[place], roles.trained.get(place, {})
        if trained and not own.fitting:
            raise InputError(
                f"The column {names[place]!r} was a {trained['kind']} in training, but here holds {own.misfit!r}."
            )
        # Other columns of the same sort know best, then the training file.
        hints = known & set(NUMBERS) if set(own.fitting) & set(NUMBERS) else known & set(own.fitting)
        plan[place] = choose_spelling(
            names[place], own.fitting, own.ambiguous, hints or {trained.get("spelling", "")}, final
        )
    return plan


def _survey_until_settled(
    names: list[str], survey: Survey, roles: Roles
) -> tuple[Plan, Parts, dict[int, Facts], dict[int, str]]:
    """The head suggests how to read each column. If later rows contradict that, all are read again.

    Also gives, for each column that became text, the cell that made it so.
    """
    plan = {place: TEXT if place in roles.categorical else PLAIN for place in roles.features}
    plan |= {place: CARRIED for place in (roles.label, roles.id, roles.weight, *roles.keep) if place is not None}
    misfits: dict[int, str] = {}
    for attempt in range(len(plan) + 3):
        parts, facts = survey(plan, attempt == 0), {place: Facts() for place in plan}
        for *_, found in parts:
            for place, own in found.items():
                facts[place].add(own, names[place])
        plan, last = _settled(plan, facts, names, roles, final=attempt > 0), plan
        misfits |= {place: facts[place].misfit for place in plan if plan[place] == TEXT != last[place]}
        if attempt and plan == last:
            break
    return plan, parts, facts, misfits


def encode_frame(frame: Frame, reading: Reading) -> Table:
    names, survey, dtype_for, headless = frame
    if len(names) > MAX_COLUMNS:
        raise InputError(f"There are {len(names):,} columns; the limit for a table is {MAX_COLUMNS:,}.")
    roles = assign_roles(names, reading)
    if not roles.features:
        raise InputError(f"No column is left as a feature. The columns are: {', '.join(names[:20])}.")
    plan, parts, facts, misfits = _survey_until_settled(names, survey, roles)
    dtype = np.dtype(dtype_for(plan))
    # A separator at the end of each line makes a column with no name and no values.
    roles = roles._replace(
        features=[place for place in roles.features if names[place] or facts[place].n_present or plan[place] == TEXT]
    )
    kept = set(roles.features)
    used = [
        place in kept
        for place, how in plan.items()
        if how not in (TEXT, CARRIED)
        for _ in range(facts[place].width or 1)
    ]
    rows_by_source = Counter[Path]()
    for source, _, rows, _ in parts:
        rows_by_source[source] += rows
    n_rows, columns, first = rows_by_source.total(), {}, 0
    for place in roles.features:
        columns[place] = _describe(
            names[place], plan[place], facts[place], n_rows, first, dtype, roles.trained.get(place, {})
        )
        if plan[place] == TEXT and place not in roles.categorical:
            _check_text(names[place], facts[place].levels, misfits.get(place))
        first += columns[place]["width"]
        if not reading.trained:
            _tell(columns[place], facts[place], n_rows, reading)
    if not first:
        raise InputError("There are no rows, or every feature column is empty.")
    schema = {
        "columns": list(columns.values()),
        "feature_names": _feature_names(columns),
        "headless": headless,
        **roles.remembered(names),
    }
    n_numbers = sum(column["width"] for column in columns.values() if column["kind"] not in ("text", "hashed"))
    sparse = first - n_numbers > max(_DENSE_INDICATORS, n_numbers)
    known = {how for place, how in plan.items() if how != PLAIN or NUMBERS[1] not in facts[place].fitting}
    read_weights = None if roles.weight is None else WeightCells(names[roles.weight], known)
    batches = (
        assemble(spooled, columns, first, sparse, names, roles, read_weights)
        for _, file, _, _ in parts
        for spooled in unspool(file, np.array(used, bool))
    )
    return Table(first, dtype, sparse, batches, schema, rows_by_source)


def _check_text(name: str, levels: set[str], misfit: str | None) -> None:
    """A stray cell, a total or a unit must not turn measurements into categories unnoticed."""
    numbers = [level for level in levels if _LIKE_NUMBER.fullmatch(level)]
    if not misfit or len(numbers) <= len(levels) / 2:
        return
    stray = next((level for level in sorted(levels) if level not in numbers and level not in MISSING), misfit)
    if sum(map(str.isdecimal, numbers)) < len(numbers) / 2:
        raise InputError(
            f"The column {name!r} holds numbers or dates, but {stray!r} does not read as the others do. Correct it, "
            "or use --categorical or --drop."
        )
    warnings.warn(
        f"The column {name!r} is mostly whole numbers, but is read as text because of {stray!r}.", stacklevel=2
    )


def _describe(
    name: str, how: str, facts: Facts, n_rows: int, first: int, dtype: np.dtype[Any], trained: dict[str, Any]
) -> dict[str, Any]:
    column: dict[str, Any] = {"name": name, "first": first}
    if how == TEXT and len(facts.levels) > MAX_LEVELS:
        if trained.get("kind") != "text":
            return column | {"kind": "hashed", "width": HASH_BUCKETS}
        facts.levels = {*trained["levels"], "\0others"}
    if how == TEXT:
        return column | {"kind": "text", "width": len(facts.levels), "levels": sorted(facts.levels)}
    if facts.width:
        return column | {"kind": "list", "width": facts.width}
    # A few bits from the mean, so that filled cells can be told from real ones and refilled for another model.
    mean = facts.total / max(facts.n_present, 1) if np.isfinite(facts.total) else 0.0
    fill = float(dtype.type(mean * (1 + 13 * float(np.finfo(dtype).eps)) or 1e-30))
    kind = "date" if how.startswith("date") else "number"
    return column | {
        "kind": kind,
        "width": 1,
        "spelling": how,
        "fill": fill,
        "n_missing": n_rows - facts.n_present,
        "empty": not facts.n_present,
    }


def _tell(column: dict[str, Any], facts: Facts, n_rows: int, reading: Reading) -> None:
    done = {
        "text": f"text, as {column['width']} indicators",
        "hashed": f"text with more than {MAX_LEVELS} values, hashed to {HASH_BUCKETS:,} indicators",
        "date": f"{column.get('spelling')}, as days since 1970",
        "list": f"lists, as {column['width']} features",
    }.get(column["kind"], "" if column.get("spelling") == PLAIN else column.get("spelling"))
    filled = f"{column['n_missing']:,} missing, filled with the mean" if column.get("n_missing") else ""
    if remarks := [remark for remark in (done, filled) if remark]:
        reading.note(f"column {column['name']!r}: {'; '.join(remarks)}")
    unique = n_rows > 20 and facts.like_id and column["kind"] in ("number", "text", "hashed")
    if unique or re.search(r"(^|[ _.])(?i:id)$|[a-z]I[dD]$", column["name"]):
        warnings.warn(
            f"The column {column['name']!r} looks like an id, but is used as a feature. Use --id or --drop.",
            stacklevel=2,
        )


def _feature_names(columns: dict[int, dict[str, Any]]) -> Array:
    patterns = {"text": "{}={}", "hashed": "{}#{}", "list": "{}[{}]"}
    return np.array(
        [
            patterns.get(c["kind"], "{}").format(c["name"], part)
            for c in columns.values()
            for part in c.get("levels", range(c["width"]))
        ]
    )
