"""Putting the command's flags into messages, which name Python's arguments as `name` or `name=value`."""

import re
from functools import cache

# Where the command's way to ask for something is not just the argument's name.
_PHRASES = {
    "`by` and `last`": "--holdout-by and --holdout-last",
    "`class_weight='balanced'`": "--balanced",
    "Dask's `temporary-directory`": "--scratch",
    "`LogisticRegression`": "--method logistic",
    "`missing='zero'` of predict_table or Dataset.align": "--missing-features zero",
    "`n_components`": "--k",
    "`RandomFeatures`": "--random-features",
    "`Scaler('standard')`": "--scale standard",
    "Save a transformer": "Use project --save",
}
_PHRASE = "|".join(map(re.escape, _PHRASES))
_ARGUMENT = r"`(?:rpdask\.)?(?P<name>[\w-]+)(?:='?(?P<value>[^`']*)'?)?`"
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""  # a user's text, which stays as it is
_PATTERN = re.compile(f"{_QUOTED}|{_PHRASE}|{_ARGUMENT}")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """Return the message with flags in place of arguments. Anything else in backticks is left as it is."""
    return _PATTERN.sub(_translate, message)


def _translate(match: re.Match[str]) -> str:
    if not match["name"]:
        return _PHRASES.get(match[0], match[0])
    flag = flag_of(match["name"])
    if flag not in _all_flags():
        return match[0]
    return flag if match["value"] in (None, "True") else f"{flag} {match['value']}"


@cache
def _all_flags() -> set[str]:
    from rpdask.cli.commands import COMMANDS  # which import this module

    return {flag_of(name) for command in COMMANDS.values() for name in command.parameters()}
