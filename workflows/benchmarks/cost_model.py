"""What a fit of logistic regression should take on workers of one core. Its rates are measured ones."""

from typing import NamedTuple

_SECONDS_A_TASK = 1.7e-3  # of the driver and the scheduler
_TASKS_A_WORKER = 11  # in a pass
_MOST_RANGES = 16
_PASSES_BESIDE_ROUNDS = 2  # the profile, and the gap
_SECONDS_A_WEIGHT = 45e-9  # to pack and unpack it in fresh memory, on each plain Dask worker in each pass
_BYTES_A_WEIGHT = 2.6  # that a worker sends in a pass, with the gap's exact sums spread over all
_LOAD_IN_A_TREE = 3  # a link then carries what two other workers send, too
_EXCHANGED_SHARE = 1 / 3
_GROWTH_OF_ROUNDS = 0.2  # the power of the workers
_STORAGE_BYTES_A_SECOND = 20e9  # for all workers together


class Job(NamedTuple):
    n_rows: float
    n_weights: float
    n_rounds: float
    """On two workers."""
    seconds_a_row: float
    """On one core, in the whole fit on two workers."""
    exchanged_bytes: float
    """Of a row, in a round."""
    read_bytes: float
    """Of a row, in all readings."""


def clicks(n_rows: float, read_bytes: float = 85 * 4 / 3) -> Job:
    """They fit in the workers' memory, so only the third that two workers hold is read twice."""
    return Job(n_rows, 2**22, n_rounds=7, seconds_a_row=2.7e-6, exchanged_bytes=7.5, read_bytes=read_bytes)


def embeddings(n_rows: float) -> Job:
    """They take up to ten times the workers' memory, and their rounds are on samples."""
    return Job(n_rows, 20 * 1024, n_rounds=28, seconds_a_row=105e-6, exchanged_bytes=0, read_bytes=5.5 * 4096)


def seconds(job: Job, n_workers: int, bits_a_second: float) -> dict[str, float]:
    """Return the parts of the time. None overlaps with another."""
    growth = (n_workers / 2) ** _GROWTH_OF_ROUNDS
    n_passes = growth * job.n_rounds + _PASSES_BESIDE_ROUNDS
    own_rows = job.n_rows / n_workers
    link = bits_a_second / 8
    of_weights = _BYTES_A_WEIGHT * job.n_weights * (1 - 1 / n_workers)
    if n_workers > _MOST_RANGES:
        of_weights *= _LOAD_IN_A_TREE
    of_rows = _EXCHANGED_SHARE * own_rows * job.exchanged_bytes
    n_tasks = _TASKS_A_WORKER * n_workers + min(n_workers, _MOST_RANGES) ** 2
    return {
        "reading": own_rows * job.read_bytes / min(link, _STORAGE_BYTES_A_SECOND / n_workers),
        "computing": growth * own_rows * job.seconds_a_row + n_passes * job.n_weights * _SECONDS_A_WEIGHT,
        "sending": (n_passes * of_weights + growth * job.n_rounds * of_rows) / link,
        "scheduling": n_passes * n_tasks * _SECONDS_A_TASK,
    }
