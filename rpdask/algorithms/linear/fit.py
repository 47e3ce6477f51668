"""The linear SVM from rows to a model: on projected rows if there are maps, and then perhaps on the rows themselves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rpdask.algorithms.linear.loop import Hyperplanes, Start, find_hyperplanes
from rpdask.algorithms.rounds import Rounds
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.maps.compression import lift, precise
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.models.heads import Head
from rpdask.models.linear import linear_model
from rpdask.models.model import Fitted
from rpdask.native.jit import Array


@dataclass(frozen=True)
class LinearSVM:
    maps: Sequence[Step]
    refining_rounds: int
    working_set: int | None
    seed: int

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """All rows of ``costs`` share the same passes."""
        start = _projected_start(last) if self.maps else _plain_start(last, data.n_features)
        solutions = compressed = self._solve(data.map(*map(precise, self.maps)), costs, rounds, [start] * len(costs))
        if self.refining_rounds:
            rounds.max_rounds, start = self.refining_rounds, _plain_start(last, data.n_features)
            starts = [start or Start(lift(self.maps, own.W), own.b, near=False) for own in compressed]
            solutions = self._solve(data, costs, rounds, starts)
        results = []
        for first, solution in zip(compressed, solutions, strict=True):
            head = Head(data.labelled.classes, LinearScores(solution.W, solution.b))
            model = linear_model(data.n_features, data.schema, () if self.refining_rounds else self.maps, head)
            facts = {"duality_gap": float(solution.gap), "history": rounds.history}
            updating = {"weights": first.W, "intercepts": first.b} if self.maps else None
            results.append(Fitted(model, facts, self.maps, updating))
        return results

    def _solve(self, data: Rows, costs: Array, rounds: Rounds, starts: Sequence[Start | None]) -> list[Hyperplanes]:
        with kept(data) as rows:
            return find_hyperplanes(rows, costs, self.working_set, self.seed, rounds, starts)


def _projected_start(last: Fitted | None) -> Start | None:
    return Start(last.updating["weights"], last.updating["intercepts"], near=True) if last and last.updating else None


def _plain_start(last: Fitted | None, width: int) -> Start | None:
    """The last model's weights on the input, if it has any, cut or padded to this width."""
    if not last or last.model.steps or not isinstance(scores := last.model.required_head.scores, LinearScores):
        return None
    weights = scores.weights[:width]
    return Start(np.pad(weights, ((0, width - len(weights)), (0, 0))), scores.intercepts, near=True)
