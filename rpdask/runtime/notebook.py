"""Progress in a notebook: one line under the running cell, which goes when the cell ends."""

import sys
from functools import cache
from html import escape
from time import monotonic
from typing import Any

_FIRST_SECONDS, _REDRAW_SECONDS = 1.0, 0.2  # a quick cell shows nothing, and a slow one does not flood the page


class _CellProgress:
    def __init__(self, shell: Any) -> None:
        self.handle: Any = None
        self.clear()
        shell.events.register("post_run_cell", self.clear)

    def clear(self, _result: Any = None) -> None:
        if self.handle:
            self.handle.update({"text/html": "", "text/plain": ""}, raw=True)
        self.handle, self.due, self.text = None, 0.0, ""

    def note(self, text: str) -> None:
        self.text = text

    def update(self, name: str, done: int, total: int) -> None:
        from IPython.display import display

        self.due = self.due or monotonic() + _FIRST_SECONDS
        if monotonic() >= self.due:
            line = f"{name} {done / total:.0%} {self.text}"
            shown = {
                "text/html": f'<progress value="{done}" max="{total}"></progress> {escape(line)}',
                "text/plain": line,
            }
            if self.handle:
                self.handle.update(shown, raw=True)
            else:
                self.handle = display(shown, raw=True, display_id=True)
            self.due = monotonic() + _REDRAW_SECONDS


_progress_for = cache(_CellProgress)


def notebook_listener() -> _CellProgress | None:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return _progress_for(shell) if hasattr(shell, "kernel") else None
