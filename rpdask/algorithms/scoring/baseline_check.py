"""Saying when a model is no better than always guessing the base rates."""

import warnings

from rpdask.algorithms.scoring.metrics import Standing, baseline_of, class_figures, metrics_of, standing_of
from rpdask.algorithms.scoring.trials import Fold, Judge, Outcome
from rpdask.datasets.subsets import stretches
from rpdask.engine.rows import Rows
from rpdask.models.model import Model

_NO_BETTER = "predictions are no better than always guessing the base rates."
# Most models show their worth on the first sample, in milliseconds. Rare classes need the second.
_SAMPLE_SIZES = (2_000, 20_000)


def verdict_of(standing: Standing | None, outcome: Outcome) -> str | None:
    """Return the warning that goes with an evaluation, if there is one."""
    if not standing or standing.surely:
        return None
    if standing.gains:
        return "On so few rows, the model cannot be told from always guessing the base rates."
    return f"The model's {_NO_BETTER}{_remedy(standing, outcome)}"


def warn_if_no_better(model: Model, train: Rows) -> None:
    """Check a model on a sample of its own training rows, for a fit that holds out none."""
    if not train.labels:  # they were read once, during the fit
        return
    for n_rows in _SAMPLE_SIZES:
        fold = Fold.of([model], stretches(train, n_rows))
        outcome = Judge.of([fold], None, None).outcomes(fold)[0][0]
        metrics = metrics_of(outcome, class_figures(outcome, outcome.curves()), None)
        standing = standing_of(outcome, metrics, baseline_of(outcome, None))
        if standing and standing.surely:
            return
        if train.n_rows <= n_rows:
            break
    if standing and not standing.gains:
        warnings.warn(f"Even on its training rows, the model's {_NO_BETTER}{_remedy(standing, outcome)}", stacklevel=3)


def _remedy(standing: Standing, outcome: Outcome) -> str:
    if not standing.ranks:
        return ""
    has_threshold = outcome.judged.head.tagged or outcome.judged.n_known == 2
    return f" Its scores do rank the rows, so fit it with {'--threshold f1 or ' * has_threshold}--balanced."
