"""On the driver: inferring each column's type from its profile, and what to tell the user of it."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.encoding.encoder import WORDS, Column, laid_out, number_column
from rpdask.encoding.names import MISSING
from rpdask.encoding.schema import (
    MAX_LEVELS,
    MOST_TERMS,
    NGRAM_BITS,
    WORD_BITS,
    category_column,
    glossary_fields,
    hashed_column,
)
from rpdask.encoding.text import UNSPACED, commonest_terms
from rpdask.errors import InputError
from rpdask.ingestion.profile import ReadPlan, TableProfile, TableProfiler, Values, in_one_buffer
from rpdask.ingestion.row_ids import FEWEST_IDS, NAMED_LIKE_AN_ID, NEARLY_ALL
from rpdask.presenting import readable
from rpdask.readers.options import Options, Reading, Spooler
from rpdask.readers.tables.cells import DATES, NUMBERS, PLAIN, TEXT, choose_spelling
from rpdask.readers.tables.frames import Frame, Misjudged, Roles
from rpdask.store.remote_sources import Source

Map = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
# Of each column of words, for its glossary: a word that is not among a million has little weight in a model.
_SAMPLED_BYTES = 2 * 2**20
# A value of so many words is a sentence; and one of fewer, if values seldom repeat.
_SURELY_A_SENTENCE, _PERHAPS_A_SENTENCE = 8, 3
_FEWEST_NAMES = 100  # in fewer rows, a category of many values may never repeat
_CHARACTERS_A_WORD = 2  # in scripts without spaces


class Settled(NamedTuple):
    plan: ReadPlan
    profile: TableProfile
    misfits: dict[int, str]
    """For each column that became text, the cell that made it so."""
    spooled: list[tuple[int, tuple[Any, int]]]
    """For each batch its number of rows, and where it waits."""
    n_rows: Counter[Any]
    """By file."""
    ids: list[int]
    """The columns that only count or name the rows."""


def first_plan(frame: Frame, roles: Roles) -> ReadPlan:
    class_names = {frame.names.index(name): own for name, own in frame.class_names.items() if name in frame.names}
    categories = {*roles.categorical, *(class_names.keys() - roles.trained.keys())}
    features = {
        place: WORDS if place in roles.words else TEXT if place in categories else PLAIN for place in roles.features
    }
    carried = [place for place in (roles.label, roles.id, roles.weight, *roles.keep) if place is not None]
    return ReadPlan(frame.names, features, list(dict.fromkeys(carried)), class_names, roles.weight)


def settle(frame: Frame, roles: Roles, plan: ReadPlan, run: Map, spool: Spooler | None = None) -> Settled:
    """With a ``spool``, the cells are left there, so that the parts need not be parsed again."""
    parts, misfits = list(frame.parts), dict[int, str]()
    heads_left = 2  # the first tells text from numbers, and the second sentences from categories
    for _ in range(2 * len(plan.features) + heads_left + 2):
        profile, spooled, n_rows = _profile(parts, plan, bool(heads_left), run, spool)
        if not (profile or heads_left):
            raise InputError("There are no rows.")
        features = _revised(plan, profile, roles, final=not heads_left) if profile else plan.features
        if profile:
            misfits |= {
                p: own.misfit for p, own in zip(plan.numbers, profile.spelt, strict=True) if features[p] == TEXT
            }
        ids = _id_columns(plan, profile, roles) if profile and roles.finds_ids else []
        # The first of them is also carried as it is spelt. Mostly the head shows it, so that no part is read twice.
        carried = plan.carried
        if spool and roles.id is None and ids and ids[0] not in carried:
            carried = [*carried, ids[0]]
        if profile and not heads_left and features == plan.features and carried == plan.carried:
            return Settled(plan, profile, misfits, spooled, n_rows, ids)
        heads_left = max(0, heads_left - 1) * (TEXT in features.values())
        plan = replace(plan, features=features, carried=carried)
    raise InputError("The rows changed while they were read. Try again.")


def _profile(
    parts: list[tuple[Source | None, Any]], plan: ReadPlan, head_only: bool, run: Map, spool: Spooler | None
) -> tuple[TableProfile | None, list[Any], Counter[Any]]:
    """``parts`` are corrected where a file was misjudged."""
    chosen = parts[:1] if head_only else list(parts)
    each, whole = (TableProfiler(plan, head_only, _SAMPLED_BYTES / count) for count in (max(1, len(chosen) / 2), 1))
    if spool and not head_only:
        results = spool(each, [(part,) for _, part in chosen])
    else:
        results = ((result, []) for result in run(each, [(None, part) for _, part in chosen]))
    profile, spooled, n_rows = None, list[Any](), Counter[Any]()
    for (path, _), (result, places) in zip(chosen, results, strict=True):
        if isinstance(result, Misjudged):
            own = [number for number, (other, _) in enumerate(parts) if other == path]
            parts[own[0] : own[-1] + 1] = [(path, part) for part in result.args[0]]
            return _profile(parts, plan, head_only, run, spool)
        if isinstance(result, Exception):
            raise InputError(f"{path}: {result}") if path and str(path) not in str(result) else result
        profile = whole.joined(profile, result[0])
        spooled += zip(result[1], places, strict=False)
        n_rows[path] += result[0].n_rows if result[0] else 0
    return profile, spooled, n_rows


def _revised(plan: ReadPlan, profile: TableProfile, roles: Roles, final: bool) -> dict[int, str]:
    evidence = (own.fitting for own in set(profile.spelt) if own.ambiguous is None)
    known = {fitting[0] for fitting in evidence if fitting and not set(NUMBERS) <= set(fitting)}
    features = dict(plan.features)
    for place, own in zip(plan.numbers, profile.spelt, strict=True):
        name, trained = plan.names[place], roles.trained.get(place, {})
        if trained and not own.fitting and not trained.get("empty"):
            raise InputError(f"The column {name!r} was a {trained['kind']} in training, but here holds {own.misfit!r}.")
        # Other columns of the same sort know best, then the training file.
        hints = known & set(NUMBERS) if set(own.fitting) & set(NUMBERS) else known & set(own.fitting)
        features[place] = choose_spelling(
            name, own.fitting, own.ambiguous, hints or {trained.get("spelling", "")}, final
        )
    for place, values in zip(plan.texts, profile.values, strict=True):
        if place not in (*roles.categorical, *roles.words, *plan.class_names):
            features[place] = WORDS if _are_sentences(values.thinned()) else TEXT
    return features


def _id_columns(plan: ReadPlan, profile: TableProfile, roles: Roles) -> list[int]:
    """Return the features that only count or name the rows, unless there are no others."""
    ids = [
        plan.numbers[index]
        for index, numbers in profile.possible_ids.items()
        if plan.features[plan.numbers[index]] in NUMBERS
        and not (profile.sparse or profile.widths[index] or profile.spelt[index].fitting == DATES.fitting)
        and numbers.are_ids(plan.names[plan.numbers[index]], profile.n_rows)
    ]
    for place, values in zip(plan.texts, profile.values, strict=True):
        fewest = FEWEST_IDS if NAMED_LIKE_AN_ID.search(plan.names[place]) else _FEWEST_NAMES
        n_present_enough = values.n_present >= max(fewest, NEARLY_ALL * profile.n_rows - 1)
        differ = len(values.counts) >= NEARLY_ALL * values.counts.sum()
        if plan.features[place] == TEXT and place not in roles.categorical and n_present_enough and differ:
            ids.append(place)
    ids.sort(key=lambda place: (not NAMED_LIKE_AN_ID.search(plan.names[place]), place))
    return ids if len(ids) < len(plan.features) else []


def _are_sentences(values: Values) -> bool:
    text = " ".join(values.texts.to_pylist())
    n_words = (len(text.split()) + len(UNSPACED.findall(text)) / _CHARACTERS_A_WORD) / max(1, len(values.texts))
    seldom_repeated = values.n_different > min(MAX_LEVELS, values.n_present / 2)
    return n_words >= (_PERHAPS_A_SENTENCE if seldom_repeated else _SURELY_A_SENTENCE)


_LIKE_NUMBER = re.compile(r"[-+(]?\d+([.,]\d+)?[-)]?|\d+[-/.]\d+[-/.]\d+")
_POINTED_WHOLE, _WITH_UNIT = re.compile(r"-?\d+\.0"), re.compile(r"[-+]?\d+([.,]\d+)? ?[^\d\s.,]{1,6}")
_FEWEST_MEASUREMENTS = 20


def describe(frame: Frame, roles: Roles, settled: Settled, reading: Reading) -> dict[int, Column]:
    plan, profile, columns = settled.plan, settled.profile, dict[int, Column]()
    n_missing, sparse = (
        dict(zip(plan.numbers, (profile.n_rows - profile.n_present).tolist(), strict=True)),
        set(frame.sparse),
    )
    # A separator at the end of each line makes a column with no name, and so does a null in place of a JSON object.
    no_columns = {""} | {name[:at] for name in plan.names if "." in name for at, own in enumerate(name) if own == "."}
    means = np.nan_to_num(profile.totals / np.maximum(profile.n_present, 1), posinf=0, neginf=0)
    for number, (place, width) in enumerate(zip(plan.numbers, profile.widths, strict=True)):
        name, how, empty = plan.names[place], plan.features[place], n_missing[place] == profile.n_rows
        if width:
            columns[place] = {"name": name, "kind": "list", "width": width} | (
                {"sparse": True} if profile.sparse else {}
            )
        elif not (empty and name in no_columns):
            kind = "date" if how.startswith("date") else "number"
            columns[place] = number_column(name, means[number]) | {"kind": kind, "spelling": how, "empty": empty}
            columns[place] |= {"sparse": True} if name in sparse and 2 * len(sparse) > len(plan.numbers) else {}
    words = _words_column(roles, reading.options, WORDS in plan.features.values())
    for place, values in zip(plan.texts, profile.values, strict=True):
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
        raise InputError("`ngrams` has no effect without a column of words. Name one with `text`.")
    ngrams = options.ngrams or 1
    own: Column = {
        "kind": WORDS,
        "width": 1 << (options.hash_bits or (NGRAM_BITS if ngrams > 1 else WORD_BITS)),
        "ngrams": ngrams,
    }
    trained = next((column for column in roles.trained.values() if column["kind"] == WORDS), own)
    if (options.ngrams and ngrams != trained["ngrams"]) or (options.hash_bits and own["width"] != trained["width"]):
        raise InputError(
            f"The earlier text was read with `ngrams={trained['ngrams']}` and "
            f"`hash_bits={trained['width'].bit_length() - 1}`. Leave both out."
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
            "or use `categorical` or `drop`."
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
        f"The column {name!r} only counts or names the rows, so it {fate}. `id='none'` keeps it as one.", stacklevel=2
    )


def _warn(column: Column, named_as_text: bool, finds_ids: bool) -> None:
    start = f"The column {column['name']!r}"
    if column["kind"] == WORDS and not named_as_text:
        warnings.warn(f"{start} holds sentences, so it is read as words. `text` says so too.", stacklevel=2)
    elif finds_ids and NAMED_LIKE_AN_ID.search(column["name"]):
        warnings.warn(f"{start} looks like an id, but is used as a feature. Use `id` or `drop`.", stacklevel=2)


def glossary(settled: Settled, columns: dict[int, Column]) -> dict[str, Any]:
    """The schema's fields that name the buckets of words."""
    sampled = zip(settled.plan.texts, settled.profile.values, strict=True)
    samples = [values for place, values in sampled if settled.plan.features[place] == WORDS]
    if not samples:
        return {}
    column = next(column for column in columns.values() if column["kind"] == WORDS)
    cells = in_one_buffer([values.texts for values in samples])
    n_rows = [values.counts for values in samples]
    return glossary_fields(commonest_terms(cells, n_rows, column["ngrams"], column["width"], MOST_TERMS))
