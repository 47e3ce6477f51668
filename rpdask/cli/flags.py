"""Putting the command's flags into messages, which name Python's arguments as `name` or `name=value`."""

import re

# A user's text stands in quotes, and is left as it is.
_ARGUMENT = re.compile(r"(?<!['\"])`(?:rpdask\.)?([\w-]+)(?:='?([^`']*)'?)?`(?!['\"])")
_OTHER_WORDS = {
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


def with_flags(message: str) -> str:
    """Return the message with flags in place of arguments."""
    for words, flags in _OTHER_WORDS.items():
        message = message.replace(words, flags)
    return _ARGUMENT.sub(_flag, message)


def _flag(argument: re.Match[str]) -> str:
    name = argument[1].replace("_", "-")
    value = argument[2]
    return f"--{name}" if value in (None, "True") else f"--{name} {value}"
