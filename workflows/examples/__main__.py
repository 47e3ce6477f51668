import shutil
import sys
from pathlib import Path

from workflows.examples import made_up


def set_up(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name in "clicks.toml", "cells.ipynb", "tags.toml", "serve_tags.py":
        shutil.copy(Path(__file__).with_name(name), folder)
    for day in range(1, 10):
        made_up.write_clicks(folder, f"2026-12-{day:02}")
    made_up.write_clicks(folder, "2026-12-10", labelled=False)
    made_up.write_cells(folder)
    made_up.write_tickets(folder)


if __name__ == "__main__":
    set_up(Path(sys.argv[1]))
