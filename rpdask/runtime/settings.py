"""The settings in Dask's configuration."""

from typing import Any

from rpdask.errors import check_seconds


def setting(name: str, default: Any = None) -> Any:
    import dask

    return dask.config.get(name, default)


def memory_limit() -> int | None:
    from dask.utils import parse_bytes

    limit = setting("rpdask.memory-limit")
    return parse_bytes(limit) if limit else None


def worker_timeout() -> float:
    """Long enough for a batch queue or a cloud to start a node."""
    return check_seconds("rpdask.worker-timeout", str(setting("rpdask.worker-timeout", "10m")))


def scheduler_timeout() -> float:
    """Long enough for a scheduler to take in the largest graph."""
    return check_seconds("rpdask.scheduler-timeout", str(setting("rpdask.scheduler-timeout", "2m")))
