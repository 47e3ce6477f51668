"""A hook of MkDocs that adds the pages which are not in ``docs/``: the commands, the notebooks and other files."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from typer.main import get_command

from rpdask.cli.app import UNMET, USER_ERROR, app

_ROOT = Path(__file__).parents[1]
_COPIED = {"deployment.md": "deploy/README.md", "contributing.md": "CONTRIBUTING.md", "changelog.md": "CHANGELOG.md"}
_SHARED_GROUPS = "Reading", "Cluster"
_STATUSES = {
    0: "success",
    USER_ERROR: "a mistake in the flags or the data, or a fault of the disk, the network or the cluster",
    UNMET: "a `--require` or a threshold's condition is not met",
    130: "Ctrl-C",
    143: "SIGTERM",
}


def on_files(files: Any, config: Any) -> Any:
    from mkdocs.structure.files import File

    pages = {name: (_ROOT / source).read_text() for name, source in _COPIED.items()}
    pages |= {f"notebooks/{file.stem}.md": _notebook_page(file) for file in _ROOT.glob("workflows/notebooks/*.ipynb")}
    for name, text in (pages | {"commands.md": commands_page()}).items():
        files.append(File.generated(config, name, content=text))
    return files


def commands_page() -> str:
    commands = get_command(app).commands  # type: ignore[attr-defined]
    uses = Counter(_line(parameter) for command in commands.values() for parameter in command.params)

    def is_shared(parameter: Any) -> bool:
        return parameter.rich_help_panel in _SHARED_GROUPS and uses[_line(parameter)] > 1

    parts = ["# Commands", "`rpdask COMMAND --help` prints the same."]
    shared = {}
    for name, command in commands.items():
        arguments = [parameter.metavar for parameter in command.params if parameter.param_type_name == "argument"]
        parts += [f"## {name}", f"```sh\nrpdask {name} {' '.join(arguments)}\n```", command.help]
        parts.append(_table([parameter for parameter in command.params if not is_shared(parameter)]))
        of_command = list(filter(is_shared, command.params))
        if groups := dict.fromkeys(parameter.rich_help_panel.lower() for parameter in of_command):
            parts.append(f"It also takes the [shared flags](#shared-flags) for: {', '.join(groups)}.")
        shared |= {_line(parameter): parameter for parameter in of_command}
    parts.append("## Shared flags")
    for group in _SHARED_GROUPS:
        parts += [f"### {group}", _table([flag for flag in shared.values() if flag.rich_help_panel == group])]
    statuses = (f"| {status} | {meaning} |" for status, meaning in _STATUSES.items())
    parts += ["## Exit statuses", "\n".join(["| status | meaning |", "| --- | --- |", *statuses])]
    return "\n\n".join(parts) + "\n"


def _table(parameters: list[Any]) -> str:
    lines = [_line(parameter) for parameter in parameters if parameter.help]
    return "\n".join(["| argument or flag | meaning |", "| --- | --- |", *lines]) if lines else ""


def _line(parameter: Any) -> str:
    names = (
        [parameter.metavar] if parameter.param_type_name == "argument" else parameter.opts + parameter.secondary_opts
    )
    default = f" The default is `{parameter.default}`." if parameter.default not in (None, False, "") else ""
    return f"| {', '.join(f'`{name}`' for name in names)} | {parameter.help}{default} |"


def _notebook_page(file: Path) -> str:
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(file.read_text())["cells"]]
    parts = [text if kind == "markdown" else f"```python\n{text}\n```" for kind, text in cells]
    return "\n\n".join([*parts, f"This page is the notebook `{file.relative_to(_ROOT)}`."])
