"""How many rows one process may hold for a sample or a working set."""

from math import isqrt

from rpdask.engine.rows import Rows
from rpdask.engine.taking import measured_row_bytes
from rpdask.runtime.memory import sample_memory, task_working_set_memory, working_set_memory

_FEWEST_HELD = 64  # with fewer, a working set would hardly move
_BYTES_BESIDE_A_ROW = 64  # its multiplier, cost, sign, score and the like


def max_rows_to_copy(data: Rows) -> int:
    """How many rows the driver may copy for a working set."""
    return max(_FEWEST_HELD, int(working_set_memory() / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)))


def max_rows_to_sample(data: Rows) -> int:
    return max(_FEWEST_HELD, int(sample_memory() / measured_row_bytes(data)))


def max_rows_to_solve(data: Rows, most_products: int) -> int:
    """How many rows one task may hold for a working set, with the products of up to ``most_products`` of them."""
    size = task_working_set_memory()
    rows, side = int(size / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)), isqrt(size // 8)
    return max(_FEWEST_HELD, min(rows, side) if min(data.n_features, most_products) > side else rows)
