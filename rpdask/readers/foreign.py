"""Files that rpdask does not read, and that would otherwise be misread or get a puzzling message."""

import re
from contextlib import suppress
from zipfile import BadZipFile, ZipFile

from rpdask.errors import InputError
from rpdask.readers.text import head_of
from rpdask.store.remote_sources import Source

_WORKBOOK = "a spreadsheet's workbook, as Excel writes. Save its sheet as CSV"
_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"FEA1": "Feather of version 1. Write it anew with today's Feather, or as Parquet",
    b"Obj\x01": "Avro. Write it as Parquet",
    b"SQLite format 3": "a SQLite database. Export its table as CSV or Parquet",
}
_SHEETS = "xl/workbook.xml", "xl/workbook.bin", "content.xml"  # in the zip files of Excel and of OpenDocument
_ARFF = re.compile(r"(\s*%.*\n)*\s*@relation\s", re.IGNORECASE)
_FASTTEXT = re.compile(r"__label__[^\s,;]+ ")
# A label, perhaps with a weight and a tag, and then a bar before a namespace, several words or a feature's value.
_VOWPAL_WABBIT = re.compile(
    r"(-?[\d.][\d.:,]*)?( [\d.]+){0,2}( ?'[^\s|]*| [^\s|]*)" r"\|(\w\S* +\S| +[^\s|]+(:[-\d.]| [^\s|]))"
)
_HEAD_BYTES = 2**14


def refuse_foreign_binary(path: Source) -> None:
    with path.open("rb") as file:
        start = file.read(max(map(len, _SIGNATURES)))
        if start.startswith(b"PK"):
            with suppress(BadZipFile):
                if not set(ZipFile(file).namelist()).isdisjoint(_SHEETS):
                    raise InputError(f"It is {_WORKBOOK}.")
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
            raise InputError(f"It is {what}.")


def refuse_foreign_text(path: Source) -> None:
    head = head_of(path, _HEAD_BYTES)
    lines = [line for line in head.split("\n") if line.strip()] or [""]
    if _ARFF.match(head):
        raise InputError("It is ARFF, the format of Weka. Save it as CSV.")
    if all(map(_FASTTEXT.match, lines)):
        raise InputError("It is in fastText's format. Write a CSV or JSONL file with the labels and the text apart.")
    if all(map(_VOWPAL_WABBIT.match, lines)):
        raise InputError("It is in Vowpal Wabbit's format. Write svmlight or CSV. If it is a table, give `separator`.")
