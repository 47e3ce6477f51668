"""Applying a job's ``[data]`` to a step. Each of its keys takes effect, is true already, or is refused."""

from collections.abc import Collection
from dataclasses import replace

from rpdask.cli.fields import flat_values
from rpdask.cli.jobs.files import Step
from rpdask.datasets.dataset import rows_of
from rpdask.datasets.stores import open_dataset, was_read_with
from rpdask.errors import InputError
from rpdask.store.ownership import is_ours

_CHOOSING_ROWS = "where", "last"


def sources_of(step: Step) -> list[str]:
    values = flat_values(step.command)
    return values.get("sources") or ([values["data"]] if "data" in values else [])


def apply_shared_options(step: Step, written: Collection[str]) -> None:
    """``written`` are the outputs of the earlier steps, to whose sources the options have been applied."""
    options = step.defaults
    if not options or any(source in written for source in sources_of(step)):
        return
    for store in filter(is_ours, sources_of(step)):
        rows = rows_of(open_dataset(store))
        for key, value in step.defaults.items():
            if key not in _CHOOSING_ROWS and not was_read_with(rows, key, value):
                raise InputError(
                    f"{store} is a store, and [data]'s {key} = {value!r} cannot change how it was read. Move that key "
                    "to the steps that read files, or ingest the store with it."
                )
        options = {key: value for key, value in options.items() if key in _CHOOSING_ROWS}
    step.command.reading = replace(step.command.reading, **options)  # type: ignore[attr-defined]
