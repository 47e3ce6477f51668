"""On the driver: from what the columns hold to the encoder's columns, and what to tell the user of them."""

import re
import warnings
from typing import Any

import numpy as np

from rpdask.datasets.frames.cells import in_one_buffer
from rpdask.datasets.frames.settling import Settled
from rpdask.datasets.frames.survey import Values
from rpdask.datasets.row_numbers import NAMED_LIKE_AN_ID
from rpdask.errors import InputError
from rpdask.maps.encoder import WORDS, Column, laid_out, number_column
from rpdask.maps.words import commonest_terms
from rpdask.models.naming import MOST_TERMS, glossary_fields
from rpdask.models.widths import MAX_LEVELS, NGRAM_BITS, WORD_BITS, category_column, hashed_column
from rpdask.presenting import readable
from rpdask.readers.cells import MISSING, PLAIN
from rpdask.readers.frames import Frame
from rpdask.readers.options import Options, Reading
from rpdask.readers.roles import Roles

_LIKE_NUMBER = re.compile(r"[-+(]?\d+([.,]\d+)?[-)]?|\d+[-/.]\d+[-/.]\d+")
_POINTED_WHOLE, _WITH_UNIT = re.compile(r"-?\d+\.0"), re.compile(r"[-+]?\d+([.,]\d+)? ?[^\d\s.,]{1,6}")
_FEWEST_MEASUREMENTS = 20


def describe(frame: Frame, roles: Roles, settled: Settled, reading: Reading) -> dict[int, Column]:
    plan, survey, columns = settled.plan, settled.survey, dict[int, Column]()
    n_missing, sparse = (
        dict(zip(plan.numbers, (survey.n_rows - survey.n_present).tolist(), strict=True)),
        set(frame.sparse),
    )
    # A separator at the end of each line makes a column with no name, and so does a null in place of a JSON object.
    no_columns = {""} | {name[:at] for name in plan.names if "." in name for at, own in enumerate(name) if own == "."}
    means = np.nan_to_num(survey.totals / np.maximum(survey.n_present, 1), posinf=0, neginf=0)
    for number, (place, width) in enumerate(zip(plan.numbers, survey.widths, strict=True)):
        name, how, empty = plan.names[place], plan.features[place], n_missing[place] == survey.n_rows
        if width:
            columns[place] = {"name": name, "kind": "list", "width": width} | (
                {"sparse": True} if survey.sparse else {}
            )
        elif not (empty and name in no_columns):
            kind = "date" if how.startswith("date") else "number"
            columns[place] = number_column(name, means[number]) | {"kind": kind, "spelling": how, "empty": empty}
            columns[place] |= {"sparse": True} if name in sparse and 2 * len(sparse) > len(plan.numbers) else {}
    words = _words_column(roles, reading.options, WORDS in plan.features.values())
    for place, values in zip(plan.texts, survey.values, strict=True):
        name = plan.names[place]
        if plan.features[place] == WORDS:
            columns[place] = {"name": name, **words}
            continue
        columns[place] = _categories(name, values, roles.trained.get(place, {}), reading.options.hash_bits)
        _check_text(name, values, settled.misfits.get(place))
    for place in settled.ids:
        _warn_of_id(plan.names[place], becomes_the_id=place == roles.id)
    places = [place for place in plan.features if place in columns and place not in settled.ids]
    for place in () if reading.trained else places:
        _tell(columns[place], n_missing.get(place, 0), reading)
        _warn(columns[place], place in roles.words, roles.finds_ids)
    return dict(zip(places, laid_out([columns[place] for place in places]), strict=True))


def _words_column(roles: Roles, options: Options, needed: bool) -> Column:
    if options.ngrams not in (None, 1) and not needed:
        raise InputError("--ngrams has no effect without a column of words. Name one with --text.")
    ngrams = options.ngrams or 1
    own: Column = {
        "kind": WORDS,
        "width": 1 << (options.hash_bits or (NGRAM_BITS if ngrams > 1 else WORD_BITS)),
        "ngrams": ngrams,
    }
    trained = next((column for column in roles.trained.values() if column["kind"] == WORDS), own)
    if (options.ngrams and ngrams != trained["ngrams"]) or (options.hash_bits and own["width"] != trained["width"]):
        raise InputError(
            f"The earlier text was read with --ngrams {trained['ngrams']} and --hash-bits "
            f"{trained['width'].bit_length() - 1}. Leave both out."
        )
    return {key: trained[key] for key in own}


def _categories(name: str, values: Values, trained: Column, bits: int | None) -> Column:
    if trained.get("kind") == "hashed":
        return trained | {"name": name}
    levels = set(values.texts.to_pylist())
    if values.n_different <= MAX_LEVELS:
        return category_column(name, dict(zip(values.texts.to_pylist(), values.counts.tolist(), strict=True)))
    if all(map(_POINTED_WHOLE.fullmatch, levels)):
        warnings.warn(
            f"The column {name!r} is hashed as it is spelt, so {min(levels)} will not match {min(levels)[:-2]} in "
            "another table. Write it as whole numbers.",
            stacklevel=2,
        )
    return hashed_column(name, values.n_different, bits)


def _check_text(name: str, values: Values, misfit: str | None) -> None:
    """A stray cell, a total or a unit must not turn measurements into categories unnoticed."""
    levels = sorted(values.texts.to_pylist()) if misfit else []
    if len(levels) >= _FEWEST_MEASUREMENTS and all(_WITH_UNIT.fullmatch(own) or own in MISSING for own in levels):
        warnings.warn(f"The column {name!r} is read as text, since {misfit!r} has a unit. Remove that.", stacklevel=2)
    numbers = set(filter(_LIKE_NUMBER.fullmatch, levels))
    if len(numbers) <= len(levels) / 2:
        return
    stray = next((level for level in levels if level not in numbers and level not in MISSING), misfit)
    if sum(map(str.isdecimal, numbers)) < len(numbers) / 2:
        raise InputError(
            f"The column {name!r} holds numbers or dates, but {stray!r} does not read as the others do. Correct it, "
            "or use --categorical or --drop."
        )
    warnings.warn(
        f"The column {name!r} is mostly whole numbers, but is read as text because of {stray!r}.", stacklevel=2
    )


def _tell(column: Column, n_missing: int, reading: Reading) -> None:
    width, ngrams = column["width"], column.get("ngrams", 1)
    done = {
        "text": f"text, as {width} indicators",
        "hashed": f"text with more than {MAX_LEVELS} values, hashed to {width:,} indicators",
        WORDS: f"words{f' and runs of up to {ngrams}' * (ngrams > 1)}, hashed to {width:,} shared counts",
        "date": f"{column.get('spelling')}, as days since 1970",
        "list": f"lists, as {width:,} features",
    }.get(column["kind"], "" if column.get("spelling") == PLAIN else column.get("spelling"))
    filled = f"{n_missing:,} missing, filled with the mean" if n_missing and "fill" in column else ""
    like_missing = [own for own in column.get("levels", ()) if own in MISSING]
    kept = f"{readable(like_missing)} counts as a value, and not as missing" if like_missing else ""
    if remarks := [remark for remark in (done, filled, kept) if remark]:
        reading.note(f"column {column['name']!r}: {'; '.join(remarks)}")


def _warn_of_id(name: str, becomes_the_id: bool) -> None:
    fate = "is the id, and no feature" if becomes_the_id else "is no feature"
    warnings.warn(
        f"The column {name!r} only counts or names the rows, so it {fate}. --id none keeps it as one.", stacklevel=2
    )


def _warn(column: Column, named_as_text: bool, finds_ids: bool) -> None:
    start = f"The column {column['name']!r}"
    if column["kind"] == WORDS and not named_as_text:
        warnings.warn(f"{start} holds sentences, so it is read as words. --text says so too.", stacklevel=2)
    elif finds_ids and NAMED_LIKE_AN_ID.search(column["name"]):
        warnings.warn(f"{start} looks like an id, but is used as a feature. Use --id or --drop.", stacklevel=2)


def glossary(settled: Settled, columns: dict[int, Column]) -> dict[str, Any]:
    """The schema's fields that name the buckets of words."""
    sampled = zip(settled.plan.texts, settled.survey.values, strict=True)
    samples = [values for place, values in sampled if settled.plan.features[place] == WORDS]
    if not samples:
        return {}
    column = next(column for column in columns.values() if column["kind"] == WORDS)
    cells = in_one_buffer([values.texts for values in samples])
    n_rows = [values.counts for values in samples]
    return glossary_fields(commonest_terms(cells, n_rows, column["ngrams"], column["width"], MOST_TERMS))
