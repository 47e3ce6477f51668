"""On the driver: how each column is read. The head suggests it; if later rows contradict that, all are read again."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rpdask.datasets.frames.cells import Plan
from rpdask.datasets.frames.survey import Survey, Surveyor, Values
from rpdask.datasets.row_numbers import FEWEST_IDS, NAMED_LIKE_AN_ID, NEARLY_ALL
from rpdask.errors import InputError
from rpdask.maps.encoder import WORDS
from rpdask.maps.words import UNSPACED
from rpdask.models.widths import MAX_LEVELS
from rpdask.readers.cells import DATES, NUMBERS, PLAIN, TEXT, choose_spelling
from rpdask.readers.frames import Frame, Misjudged
from rpdask.readers.options import Spooler
from rpdask.readers.roles import Roles
from rpdask.store.listed import Source

Map = Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
# Of each column of words, for its glossary: a word that is not among a million has little weight in a model.
_SAMPLED_BYTES = 2 * 2**20
# A value of so many words is a sentence; and one of fewer, if values seldom repeat.
_SURELY_A_SENTENCE, _PERHAPS_A_SENTENCE = 8, 3
_FEWEST_NAMES = 100  # in fewer rows, a category of many values may never repeat
_CHARACTERS_A_WORD = 2  # in scripts without spaces


class Settled(NamedTuple):
    plan: Plan
    survey: Survey
    misfits: dict[int, str]
    """For each column that became text, the cell that made it so."""
    spooled: list[tuple[int, tuple[Any, int]]]
    """For each batch its number of rows, and where it waits."""
    n_rows: Counter[Any]
    """By file."""
    ids: list[int]
    """The columns that only count or name the rows."""


def first_plan(frame: Frame, roles: Roles) -> Plan:
    class_names = {frame.names.index(name): own for name, own in frame.class_names.items() if name in frame.names}
    categories = {*roles.categorical, *(class_names.keys() - roles.trained.keys())}
    features = {
        place: WORDS if place in roles.words else TEXT if place in categories else PLAIN for place in roles.features
    }
    carried = [place for place in (roles.label, roles.id, roles.weight, *roles.keep) if place is not None]
    return Plan(frame.names, features, list(dict.fromkeys(carried)), class_names, roles.weight)


def settle(frame: Frame, roles: Roles, plan: Plan, run: Map, spool: Spooler | None = None) -> Settled:
    """With a ``spool``, the cells are left there, so that the parts need not be parsed again."""
    parts, misfits = list(frame.parts), dict[int, str]()
    heads_left = 2  # the first tells text from numbers, and the second sentences from categories
    for _ in range(2 * len(plan.features) + heads_left + 2):
        survey, spooled, n_rows = _survey(parts, plan, bool(heads_left), run, spool)
        if not (survey or heads_left):
            raise InputError("There are no rows.")
        features = _revised(plan, survey, roles, final=not heads_left) if survey else plan.features
        if survey:
            misfits |= {p: own.misfit for p, own in zip(plan.numbers, survey.spelt, strict=True) if features[p] == TEXT}
        ids = _id_columns(plan, survey, roles) if survey and roles.finds_ids else []
        # The first of them is also carried as it is spelt. Mostly the head shows it, so that no part is read twice.
        carried = plan.carried
        if spool and roles.id is None and ids and ids[0] not in carried:
            carried = [*carried, ids[0]]
        if survey and not heads_left and features == plan.features and carried == plan.carried:
            return Settled(plan, survey, misfits, spooled, n_rows, ids)
        heads_left = max(0, heads_left - 1) * (TEXT in features.values())
        plan = replace(plan, features=features, carried=carried)
    raise InputError("The rows changed while they were read. Try again.")


def _survey(
    parts: list[tuple[Source | None, Any]], plan: Plan, head_only: bool, run: Map, spool: Spooler | None
) -> tuple[Survey | None, list[Any], Counter[Any]]:
    """``parts`` are corrected where a file was misjudged."""
    chosen = parts[:1] if head_only else list(parts)
    each, whole = (Surveyor(plan, head_only, _SAMPLED_BYTES / count) for count in (max(1, len(chosen) / 2), 1))
    if spool and not head_only:
        results = spool(each, [(part,) for _, part in chosen])
    else:
        results = ((result, []) for result in run(each, [(None, part) for _, part in chosen]))
    survey, spooled, n_rows = None, list[Any](), Counter[Any]()
    for (path, _), (result, places) in zip(chosen, results, strict=True):
        if isinstance(result, Misjudged):
            own = [number for number, (other, _) in enumerate(parts) if other == path]
            parts[own[0] : own[-1] + 1] = [(path, part) for part in result.args[0]]
            return _survey(parts, plan, head_only, run, spool)
        if isinstance(result, Exception):
            raise InputError(f"{path}: {result}") if path and str(path) not in str(result) else result
        survey = whole.joined(survey, result[0])
        spooled += zip(result[1], places, strict=False)
        n_rows[path] += result[0].n_rows if result[0] else 0
    return survey, spooled, n_rows


def _revised(plan: Plan, survey: Survey, roles: Roles, final: bool) -> dict[int, str]:
    evidence = (own.fitting for own in set(survey.spelt) if own.ambiguous is None)
    known = {fitting[0] for fitting in evidence if fitting and not set(NUMBERS) <= set(fitting)}
    features = dict(plan.features)
    for place, own in zip(plan.numbers, survey.spelt, strict=True):
        name, trained = plan.names[place], roles.trained.get(place, {})
        if trained and not own.fitting and not trained.get("empty"):
            raise InputError(f"The column {name!r} was a {trained['kind']} in training, but here holds {own.misfit!r}.")
        # Other columns of the same sort know best, then the training file.
        hints = known & set(NUMBERS) if set(own.fitting) & set(NUMBERS) else known & set(own.fitting)
        features[place] = choose_spelling(
            name, own.fitting, own.ambiguous, hints or {trained.get("spelling", "")}, final
        )
    for place, values in zip(plan.texts, survey.values, strict=True):
        if place not in (*roles.categorical, *roles.words, *plan.class_names):
            features[place] = WORDS if _are_sentences(values.thinned()) else TEXT
    return features


def _id_columns(plan: Plan, survey: Survey, roles: Roles) -> list[int]:
    """Return the features that only count or name the rows, unless there are no others."""
    ids = [
        plan.numbers[index]
        for index, numbers in survey.possible_ids.items()
        if plan.features[plan.numbers[index]] in NUMBERS
        and not (survey.sparse or survey.widths[index] or survey.spelt[index].fitting == DATES.fitting)
        and numbers.are_ids(plan.names[plan.numbers[index]], survey.n_rows)
    ]
    for place, values in zip(plan.texts, survey.values, strict=True):
        fewest = FEWEST_IDS if NAMED_LIKE_AN_ID.search(plan.names[place]) else _FEWEST_NAMES
        n_present_enough = values.n_present >= max(fewest, NEARLY_ALL * survey.n_rows - 1)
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
