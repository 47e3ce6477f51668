"""The report's table of thresholds."""

from typing import Any

import numpy as np

from rpdask.algorithms.scoring.intervals import along_curve
from rpdask.algorithms.scoring.reliability import chances_at
from rpdask.estimators.evaluation import Drawn
from rpdask.models.heads import Head

_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


def threshold_rows(head: Head, drawn: Drawn) -> list[dict[str, Any]]:
    """Of two classes, some points of the watched one's curve. Of more, or of tags, each one's point of the best F1."""
    rows, n_known = [], len(head.classes)
    for place, curve in ((place, curve) for place, curve in drawn.curves.items() if drawn.watched in (None, place)):
        best = int(curve.f1.argmax())
        points = [best] if drawn.watched is None else np.union1d(curve.recall.searchsorted(_RECALLS), best).tolist()
        chances = chances_at(head, n_known, place, curve.scores) if head.probabilities else None
        by_score = chances is None or head.tagged or n_known == 2
        called = (curve.hits + curve.alarms) / (curve.hits[-1] + curve.alarms[-1])
        columns = {"score": curve.scores if by_score else None, "probability": chances, "called": called}
        columns |= {"precision": curve.precision, "recall": curve.recall, "f1": curve.f1}
        bounds = {name: along_curve(name, curve, drawn.row_weights[place]).bounds() for name in ("precision", "recall")}
        for point in points:
            intervals = {name: tuple(ends[:, point].tolist()) for name, ends in bounds.items()}
            cells = {name: float(own[point]) for name, own in columns.items() if own is not None}
            rows.append({"place": place, "best": point == best, "cells": cells, "intervals": intervals})
    return rows
