"""On the driver: inferring each column's kind from its profile, and what to tell the user of it.

A column that is nearly numbers or dates, and that no format fits, must not become categories unnoticed.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.encoding.columns import MAX_LEVELS, PLAIN, Column, Date, Hashed, Number, NumberList, OneHot, Words, laid_out
from rpdask.encoding.dates import MONTH, WEEKDAY
from rpdask.encoding.schema import MOST_TERMS
from rpdask.encoding.text import UNSPACED, commonest_terms, were_other_words
from rpdask.encoding.values import MISSING, commonest_spellings
from rpdask.errors import InputError
from rpdask.ingestion.profile import WORDS, ReadPlan, TableProfile, TableProfiler, ValueSample, in_one_buffer
from rpdask.ingestion.row_ids import FEWEST_IDS, NAMED_LIKE_AN_ID, NEARLY_ALL
from rpdask.presenting import readable
from rpdask.readers.options import Options, Reading, SpillingMap
from rpdask.readers.tables.frames import Frame, Misjudged, Roles
from rpdask.readers.tables.text_formats import DATES, MOMENTS, NUMBERS, TEXT, choose_format
from rpdask.store.remote_sources import Source

Map = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]

_SAMPLED_BYTES = 2 * 2**20  # of each column of words: a word that is not among a million has little weight in a model
_SURELY_A_SENTENCE = 8  # words in a value
_PERHAPS_A_SENTENCE = 3  # if values seldom repeat
_CHARACTERS_PER_WORD = 2  # in scripts without spaces
_FEWEST_NAMES = 100  # in fewer rows, a category of many values may never repeat

_NEARLY_ALL = 0.9
_MOST_GRADES = 12  # different numbers, such as ratings or months, of which indicators lose nothing
_MOST_UNITS = 5  # with more, as the letters of seats or the sizes of packages, they are names
_DIGITS = r"\d+([.,' ]\d+)*\.?(e[-+]\d+)?"
_AMOUNT = re.compile(
    rf"[-+(<>~=≤≥\u2212]{{0,2}} ?(?P<currency>[A-Z]{{0,2}}[^\w\s#@(\[.,:'\"+-] ?|[A-Z]{{3}} |R[sp]\.? ?|kr\.? ?)?"
    rf"[-+(]?(?P<digits>\.?{_DIGITS})"
    r"[-+)]? ?(?P<unit>(sq\.? |fl\.? )?[^\d\s.,:_#-][^\d\s]{0,11}[23]?)?"
)
_MONTH = rf"({MONTH})\.?"
_DATE = re.compile(
    rf"({WEEKDAY},? )?(\d{{1,4}}[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d{{4}}\D\d\d?\D\d\d?\D?|\d{{8}}(?=t)"
    rf"|(\d\d?\S{{0,2}}[- /]?)?{_MONTH}[- /,']*\d{{1,4}}|\d\d?[- /]{_MONTH}|\d\d?:\d\d|\d+h ?\d\d?m(in)?)"
    r"([ t,:_-][\d\s:.,+t-]*([ap]m)? ?\S*)?",
    re.IGNORECASE,
)
_LIST = re.compile(r"(\w*[\[({]+)\s*[-+]?\.?\d[-+\d.e\s,;()\[\]na]*[\])}]|(-?\d+\.\d+([,;] ?| |$)){2,}")
_INTERVAL = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")
_DECIMALS = re.compile(r"[-+]?\d*[.,]\d+")


class Inference(NamedTuple):
    plan: ReadPlan
    profile: TableProfile
    misfits: dict[int, str]
    """For each column that became text, the cell that made it so."""
    batches: list[tuple[int, tuple[Any, int]]]
    """For each its number of rows, and where it was spilled."""
    n_rows: Counter[Any]
    """By file."""
    ids: list[int]
    """The columns that only count or name the rows."""


def first_plan(frame: Frame, roles: Roles, ids_are_categories: bool = False) -> ReadPlan:
    """Return the guess that all columns hold plain numbers, but for those that are known not to."""
    class_names = {frame.names.index(name): names for name, names in frame.class_names.items() if name in frame.names}
    ids = [index for index in roles.features if ids_are_categories and NAMED_LIKE_AN_ID.search(frame.names[index])]
    known = dict.fromkeys([*roles.categorical, *ids], TEXT) | dict.fromkeys(roles.words, WORDS)
    features = {index: known.get(index, PLAIN) for index in roles.features}
    carried = [index for index in (roles.label, roles.id, roles.weight, *roles.keep) if index is not None]
    return ReadPlan(frame.names, features, list(dict.fromkeys(carried)), class_names, roles.weight, roles.trained)


def infer_types(frame: Frame, roles: Roles, plan: ReadPlan, run: Map, spill: SpillingMap | None = None) -> Inference:
    """Revise the plan until all rows agree with it. With a ``spill``, they are spilled, and never parsed again."""
    parts = list(frame.parts)
    misfits: dict[int, str] = {}
    heads_left = 2  # the first tells text from numbers, and the second sentences from categories
    for _ in range(2 * len(plan.features) + heads_left + 2):
        profile, batches, n_rows = _profile(parts, plan, bool(heads_left), run, spill)
        if profile:
            features = _revised(plan, profile, roles, final=not heads_left)
            spellings = zip(plan.numbers, profile.spelt, strict=True)
            misfits |= {index: spelt.example for index, spelt in spellings if features[index] == TEXT}
            ids = _id_columns(plan, profile, roles) if roles.finds_ids else []
            # The first of them is also carried as it is spelt. Mostly the head shows it, so no part is read twice.
            carried = plan.carried
            if spill and roles.id is None and ids and ids[0] not in carried:
                carried = [*carried, ids[0]]
            if not heads_left and features == plan.features and carried == plan.carried:
                return Inference(plan, profile, misfits, batches, n_rows, ids)
            plan = replace(plan, features=features, carried=carried)
        elif not heads_left:
            raise InputError("There are no rows.")
        heads_left = max(0, heads_left - 1) if TEXT in plan.features.values() else 0
    raise InputError("The rows changed while they were read. Try again.")


def _profile(
    parts: list[tuple[Source | None, Any]], plan: ReadPlan, head_only: bool, run: Map, spill: SpillingMap | None
) -> tuple[TableProfile | None, list[Any], Counter[Any]]:
    """Profile the parts, which are corrected in place where a file was misjudged."""
    chosen = parts[:1] if head_only else list(parts)
    of_each = TableProfiler(plan, head_only, _SAMPLED_BYTES / max(1, len(chosen) / 2))
    of_all = TableProfiler(plan, head_only, _SAMPLED_BYTES)
    if spill and not head_only:
        results = spill(of_each, [(part,) for _, part in chosen])
    else:
        results = ((result, []) for result in run(of_each, [(None, part) for _, part in chosen]))
    profile = None
    batches: list[Any] = []
    n_rows = Counter[Any]()
    for (path, _), (result, locations) in zip(chosen, results, strict=True):
        if isinstance(result, Misjudged):
            of_file = [number for number, (other, _) in enumerate(parts) if other == path]
            parts[of_file[0] : of_file[-1] + 1] = [(path, part) for part in result.args[0]]
            return _profile(parts, plan, head_only, run, spill)
        if isinstance(result, Exception):
            raise InputError(f"{path}: {result}") if path and str(path) not in str(result) else result
        of_part, heights = result
        profile = of_all.joined(profile, of_part)
        batches += zip(heights, locations, strict=False)
        n_rows[path] += sum(heights)
    return profile, batches, n_rows


def _revised(plan: ReadPlan, profile: TableProfile, roles: Roles, final: bool) -> dict[int, str]:
    evidence = (spelt.fitting for spelt in set(profile.spelt) if spelt.ambiguous is None)
    known = {fitting[0] for fitting in evidence if fitting and not set(NUMBERS) <= set(fitting)}
    features = dict(plan.features)
    for index, spelt in zip(plan.numbers, profile.spelt, strict=True):
        name = plan.names[index]
        trained = roles.trained.get(index)
        if trained and not spelt.fitting and not trained.empty:
            raise InputError(f"The column {name!r} was a {trained.kind} in training, but here holds {spelt.example!r}.")
        # Other columns of the same sort know best, then the training file.
        hints = known & set(NUMBERS if set(spelt.fitting) & set(NUMBERS) else spelt.fitting)
        if not hints and isinstance(trained, Number):
            hints = {trained.spelling}
        features[index] = choose_format(name, spelt.fitting, spelt.ambiguous, hints, final)
    for index, values in zip(plan.texts, profile.values, strict=True):
        if index not in (*roles.categorical, *roles.words):
            features[index] = WORDS if _are_sentences(values.thinned()) else TEXT
    return features


def _are_sentences(values: ValueSample) -> bool:
    text = " ".join(values.texts.to_pylist())
    n_words = (len(text.split()) + len(UNSPACED.findall(text)) / _CHARACTERS_PER_WORD) / max(1, len(values.texts))
    seldom_repeated = values.n_different > min(MAX_LEVELS, values.n_present / 2)
    return n_words >= (_PERHAPS_A_SENTENCE if seldom_repeated else _SURELY_A_SENTENCE)


def _id_columns(plan: ReadPlan, profile: TableProfile, roles: Roles) -> list[int]:
    """Return the features that only count or name the rows, unless there are no others."""
    ids = []
    for number, wholes in profile.possible_ids.items():
        index = plan.numbers[number]
        is_other = profile.sparse or profile.widths[number] or profile.spelt[number].fitting == MOMENTS.fitting
        if plan.features[index] in NUMBERS and not is_other and wholes.are_ids(plan.names[index], profile.n_rows):
            ids.append(index)
    for index, values in zip(plan.texts, profile.values, strict=True):
        fewest = FEWEST_IDS if NAMED_LIKE_AN_ID.search(plan.names[index]) else _FEWEST_NAMES
        are_present = values.n_present >= max(fewest, NEARLY_ALL * profile.n_rows - 1)
        differ = len(values.counts) >= NEARLY_ALL * values.counts.sum()
        if plan.features[index] == TEXT and index not in roles.categorical and are_present and differ:
            ids.append(index)
    ids.sort(key=lambda index: (not NAMED_LIKE_AN_ID.search(plan.names[index]), index))
    return ids if len(ids) < len(plan.features) else []


def choose_columns(frame: Frame, roles: Roles, inference: Inference, reading: Reading) -> dict[int, Column]:
    """Return the column that each feature of the frame becomes, by its index, and tell the user."""
    plan = inference.plan
    profile = inference.profile
    columns = _number_columns(frame, plan, profile)
    words = _words_column(roles, reading.options, WORDS in plan.features.values())
    for index, values in zip(plan.texts, profile.values, strict=True):
        name = plan.names[index]
        if index in inference.misfits:
            check_not_nearly_numbers(name, values.thinned().as_counts(), inference.misfits[index])
        if plan.features[index] == WORDS:
            respelt = words.canonical and were_other_words(in_one_buffer([values.texts]))
            columns[index] = replace(words, name=name, respelt=respelt)
        else:
            columns[index] = _category_column(name, values, roles.trained.get(index), reading)
    for index in inference.ids:
        _warn_of_id(plan.names[index], becomes_the_id=index == roles.id)
    used = [index for index in plan.features if index in columns and index not in inference.ids]
    if not reading.trained:
        n_missing = dict(zip(plan.numbers, (profile.n_rows - profile.n_present).tolist(), strict=True))
        doubts_ids = roles.finds_ids and reading.options.named_ids == "doubtful"
        for index in used:
            _note(columns[index], n_missing.get(index, 0), reading)
            _warn_of_guess(columns[index], index in roles.words, doubts_ids and index not in roles.categorical)
    return dict(zip(used, laid_out([columns[index] for index in used]), strict=True))


def _number_columns(frame: Frame, plan: ReadPlan, profile: TableProfile) -> dict[int, Column]:
    # A separator at the end of each line makes a column with no name, and so does a null in place of a JSON object.
    phantoms = {""} | {name[: dot.start()] for name in plan.names for dot in re.finditer(r"\.", name)}
    sparse = set(frame.sparse) if 2 * len(set(frame.sparse)) > len(plan.numbers) else set()
    means = np.nan_to_num(profile.totals / np.maximum(profile.n_present, 1), posinf=0, neginf=0).tolist()
    columns: dict[int, Column] = {}
    found = zip(plan.numbers, profile.widths, means, profile.n_present, profile.spelt, strict=True)
    for index, width, mean, n_present, spelt in found:
        name = plan.names[index]
        spelling = plan.features[index]
        if width:
            columns[index] = NumberList(name=name, width=width, sparse=profile.sparse)
        elif n_present or name not in phantoms:
            columns[index] = (Date if spelling in DATES else Number)(
                name=name,
                spelling=spelling,
                unit=spelt.unit,
                fill=mean,
                empty=not n_present,
                sparse=name in sparse,
                canonical=True,
            )
    return columns


def _words_column(roles: Roles, options: Options, needed: bool) -> Words:
    """Return what all columns of words have in common."""
    if (options.ngrams not in (None, 1) or options.char_ngrams) and not needed:
        name = "char_ngrams" if options.char_ngrams else "ngrams"
        raise InputError(f"`{name}` has no effect without a column of words. Name one with `text`.")
    trained = next((column for column in roles.trained.values() if isinstance(column, Words)), None)
    if not trained:
        return Words.with_terms(options.ngrams or 1, options.char_ngrams or 0, options.hash_bits)
    names = "ngrams", "char_ngrams", "hash_bits"
    if other := [name for name in names if getattr(options, name) not in (None, getattr(trained, name))]:
        raise InputError(f"The earlier text was read as {trained.settings}. Leave out `{other[0]}`.")
    return trained


def _category_column(name: str, values: ValueSample, trained: Column | None, reading: Reading) -> Column:
    if isinstance(trained, Hashed):
        return replace(trained, name=name)
    counts = values.as_counts()
    if values.n_different > MAX_LEVELS:
        return Hashed.for_values(name, values.n_different, counts, reading.options.hash_bits)
    if not trained and (
        twins := [(text, level) for text, level in commonest_spellings(counts).items() if text != level]
    ):
        reading.note(f"column {name!r}: {twins[0][0]!r} and {twins[0][1]!r} are one value")
    return OneHot.for_counts(name, counts, trained)


def _note(column: Column, n_missing: int, reading: Reading) -> None:
    remarks = [column.summary] if column.summary else []
    if n_missing and isinstance(column, Number):
        remarks.append(f"{n_missing:,} missing, filled with the mean")
    if isinstance(column, OneHot) and (like_missing := [level for level in column.levels if level in MISSING]):
        remarks.append(f"{readable(like_missing)} counts as a value, and not as missing")
    if remarks:
        reading.note(f"column {column.name!r}: {'; '.join(remarks)}")


def _warn_of_id(name: str, becomes_the_id: bool) -> None:
    fate = "is the id, and no feature" if becomes_the_id else "is no feature"
    warnings.warn(
        f"The column {name!r} only counts or names the rows, so it {fate}. `id='none'` keeps it as one.", stacklevel=2
    )


def _warn_of_guess(column: Column, named_as_text: bool, finds_ids: bool) -> None:
    start = f"The column {column.name!r}"
    if isinstance(column, Words) and not named_as_text:
        warnings.warn(f"{start} holds sentences, so it is read as words. `text` says so too.", stacklevel=2)
    elif finds_ids and NAMED_LIKE_AN_ID.search(column.name):
        warnings.warn(f"{start} looks like an id, but is used as a feature. Use `id` or `drop`.", stacklevel=2)


def glossary_of(inference: Inference, column: Words) -> dict[int, str]:
    """Return the commonest term of each bucket of words, among the sampled cells."""
    sampled = zip(inference.plan.texts, inference.profile.values, strict=True)
    samples = [values for index, values in sampled if inference.plan.features[index] == WORDS]
    cells = in_one_buffer([values.texts for values in samples])
    return commonest_terms(
        cells, [values.counts for values in samples], column.ngrams, column.width, MOST_TERMS, column.canonical
    )


def check_not_nearly_numbers(name: str, counts: Mapping[str, int], misfit: str) -> None:
    """Refuse a column of text that is nearly all numbers, dates or lists of numbers, or warn if it has few values.

    ``counts`` are the rows of a sample of its different values, and ``misfit`` is the cell at which parsing stopped.
    """
    counts = {value: count for value, count in counts.items() if value not in MISSING}
    amounts = {value: found for value in counts if (found := _AMOUNT.fullmatch(value)) and not _is_dotted(found)}
    others = {value for value in counts if _is_a_date_or_a_list(value)}
    alike = amounts.keys() | others
    share_of_rows = sum(map(counts.__getitem__, alike)) / max(1, sum(counts.values()))
    if len(alike) <= len(counts) / 2 and share_of_rows < _NEARLY_ALL:
        return
    stray = next((value for value in sorted(counts) if value not in alike), misfit)[:80]
    n_exact = len(others) + sum(bool(_DECIMALS.fullmatch(value)) for value in amounts)
    n_units = len({found.group("currency", "unit") for found in amounts.values()})
    are_many = len(alike) > _MOST_GRADES and n_units <= _MOST_UNITS
    if n_exact > len(counts) / 2 or (are_many and max(share_of_rows, len(alike) / len(counts)) >= _NEARLY_ALL):
        raise InputError(
            f"The column {name!r} holds numbers or dates, but {stray!r} does not read as one, or not as the others "
            "do. Correct it, or use `categorical`, `text` or `drop`."
        )
    warnings.warn(f"The column {name!r} is mostly numbers, but is read as text because of {stray!r}.", stacklevel=2)


def _is_dotted(amount: re.Match[str]) -> bool:
    """Return whether it is an address or a version, such as 10.0.0.1."""
    return amount["digits"].count(".") > 1 and not re.fullmatch(r"\d{1,3}(\.\d{3})+(,\d+)?", amount["digits"])


def _is_a_date_or_a_list(value: str) -> bool:
    return bool(_DATE.fullmatch(value) or (_LIST.fullmatch(value) and not _INTERVAL.fullmatch(value)))
