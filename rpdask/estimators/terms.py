"""Choosing what to count in text: words alone, their pairs too, or runs of characters too."""

import warnings
from dataclasses import replace

import numpy as np

from rpdask.datasets.splits import held_out
from rpdask.datasets.subsets import Mask, counted_rows, pieces, rows_with_targets, subset
from rpdask.encoding.columns import Words
from rpdask.encoding.text import Strings, count_terms
from rpdask.engine.rows import Rows
from rpdask.estimators.evaluation import evaluate
from rpdask.estimators.linear import SamplingSVC
from rpdask.estimators.transformers import Scaler
from rpdask.native.jit import Array
from rpdask.native.matrices import used_columns
from rpdask.runtime import progress
from rpdask.store.table import TAGS, TEXTS

PAIRS = {"ngrams": 2}
CHARACTERS = {"char_ngrams": 4}
_FEWEST_ROWS = 200  # Fewer could not tell.
_MOST_ROWS = 12_000
_MOST_CLASSES = 100  # A sample of all would have too few rows of each.
_MOST_CHARACTERS = 4_000_000
_SHORT_TEXT = 300  # characters. Longer ones have enough words, and would take long.
_MOST_CLASSES_FOR_CHARACTERS = 1000  # They make each class's weights six times as many.
_HELD_OUT = 1 / 3
_TRIAL_TOL = 0.1
_FEWEST_SECONDS = 10  # of a time limit
# Of the error of words alone. Pairs make a fit take twice as long, and characters ten times.
_WORTH_PAIRS = 0.95
_WORTH_CHARACTERS = 0.8


def choose_terms(data: Rows, seed: int, hash_bits: int | None = None, seconds: float | None = None) -> dict[str, int]:
    """Return the reading options with which an SVM ranks a sample of these texts best, if that is worth their cost."""
    if not (data.labels or data.tagged) or data.n_rows < _FEWEST_ROWS or (seconds or np.inf) < _FEWEST_SECONDS:
        return {}
    progress.note("trying words, their pairs and characters on a sample")
    with progress.without_notes(), warnings.catch_warnings(action="ignore"):
        texts, y = _sample(data, seed)
        is_held = np.random.default_rng(seed).random(len(y)) < _HELD_OUT
        if len(y) < _FEWEST_ROWS or min(len(np.unique(y[rows], axis=0)) for rows in (is_held, ~is_held)) < 2:
            return {}
        candidates = [({}, 1.0), (PAIRS, _WORTH_PAIRS)]
        n_classes = len(rows_with_targets(data).labelled.classes)
        if np.mean(list(map(len, texts))) <= _SHORT_TEXT and n_classes <= _MOST_CLASSES_FOR_CHARACTERS:
            candidates.append((CHARACTERS, _WORTH_CHARACTERS))
        cells = Strings.of(texts)
        errors = [
            _error(cells, y, is_held, Words.with_terms(**terms, hash_bits=hash_bits), seed) / worth
            for terms, worth in candidates
        ]
    return candidates[int(np.argmin(errors))][0]


def _sample(data: Rows, seed: int) -> tuple[list[str], Array]:
    """Return some texts, with their classes or with indicators of their commonest tags."""
    data = counted_rows(replace(data, obs={name: data.obs[name] for name in data.obs.keys() & {TEXTS, TAGS}}))
    rng = np.random.default_rng(seed)
    if data.labels and not data.tagged and len(counts := data.labels.counts) > _MOST_CLASSES:
        chosen = rng.choice(len(counts), _MOST_CLASSES, replace=False, p=counts / counts.sum())
        data = subset(data, Mask(np.isin(codes, chosen) for codes in pieces(data.labels.codes)))
    if data.n_rows > _MOST_ROWS:
        data = subset(data, held_out(data, _MOST_ROWS / data.n_rows, seed))
    target = rows_with_targets(data).labelled
    y = np.concatenate(list(pieces(target.codes)))
    if target.is_multilabel:
        y = target.indicators(y, target.scored)[:, np.argsort(-target.counts)[:_MOST_CLASSES]].astype(np.int8)
    texts = np.concatenate(list(pieces(data.obs[TEXTS])), dtype=object)
    order = rng.permutation(len(y))
    order = order[np.cumsum(list(map(len, texts[order]))) <= _MOST_CHARACTERS]
    return texts[order].tolist(), y[order]


def _error(cells: Strings, y: Array, is_held: Array, words: Words, seed: int) -> float:
    _, counts = used_columns(count_terms(cells, len(y), words.ngrams, words.width, char_ngrams=words.char_ngrams))
    X = Scaler("tfidf").fit_transform(counts)
    model = SamplingSVC(tol=_TRIAL_TOL, random_state=seed).fit(X[~is_held], y[~is_held])
    return 1 - (evaluate(model, X[is_held], y[is_held]).average_precision or 0)
