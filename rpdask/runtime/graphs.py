"""The nodes of a task graph.

Dask is imported on first use, except where clusters are started: predicting rows in memory does without it.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias
from uuid import uuid4

Graph: TypeAlias = dict[Any, Any]


def new_name(word: str) -> str:
    """A task name. The dashboard shows ``word``; the rest keeps any two computations apart."""
    return f"{word}-{uuid4().hex}"


def call(function: Callable[..., Any], *arguments: Any, key: Hashable = None) -> Any:
    """Without a key, it runs inside the task that takes it as an argument."""
    from dask.task_spec import Task

    return Task(key, function, *arguments)


def add_task(graph: Graph, key: Hashable, function: Callable[..., Any], *arguments: Any) -> None:
    graph[key] = call(function, *arguments, key=key)


def result_of(key: Any) -> Any:
    from dask.task_spec import TaskRef

    return TaskRef(key)


def literal(value: Any, key: Any = None) -> Any:
    """A value that Dask does not look into. With a key, it is sent once to each worker."""
    from dask.task_spec import DataNode

    return DataNode(key, value)
