"""The evaluation's pass."""

from operator import add

import numpy as np

from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.estimators.loops.decisions import Rule
from rpdask.native.jit import Array


def _count(block: Block, decide: Rule, n_true: int, n_predicted: int) -> Array:
    cells = block.y.astype(np.int64) * n_predicted + decide(block.X)
    return np.bincount(cells, minlength=n_true * n_predicted).reshape(n_true, n_predicted)


def count_confusions(scores: Rows, decide: Rule, n_predicted: int) -> Array:
    """Rows by the data's class and the model's."""
    return run_pass(scores, _count, add, decide, len(scores.labelled.classes), n_predicted, name="evaluate")
