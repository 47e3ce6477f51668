"""Names and ids from users' files stay text in terminals and spreadsheets."""

import csv
import io
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from rpdask import InputError, ingest
from rpdask.cli.app import main
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

ESCAPE = "\x1b]0;title\x07\x9b2J"


@pytest.mark.parametrize("delimiter", ",;\t")
def test_an_id_with_a_line_break_or_a_separator_stays_one_cell(rpdask, delimiter):
    X, y = blobs(8, 2)
    ids = ["x\r=2+2", "x\n=2+2", "x\r\n=2+2", "x;=2+2", "x\t=2+2", "x,=2+2", 'x",=2+2', "=2+2"]
    pd.DataFrame(X, columns=["a", "b"]).assign(y=np.array(["p\r=1", "q"])[y], name=ids).to_parquet("t.parquet")
    rpdask("fit t.parquet model --label y --id name --method fld")
    rpdask("predict model t.parquet out.csv --scores")
    with open("out.csv", newline="") as file:
        text = file.read()
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert [row[0] for row in rows] == ["id", *ids[:-1], "'=2+2"]
    assert text.endswith("\n")
    assert not text.endswith("\r\n")
    first_cells = next(
        zip(*csv.reader(io.StringIO(text.replace("\r=1", ""), newline=""), delimiter=delimiter), strict=False)
    )
    assert len(first_cells) == 9


def test_escape_codes_in_names_reach_no_terminal(rpdask, capsys, monkeypatch):
    with zipfile.ZipFile("odd.npz", "w") as archive:
        archive.writestr(f"{ESCAPE}.npy", b"")
    X, y = blobs(40, 2)
    frame = pd.DataFrame(
        {f"a{ESCAPE}": X[:, 0] * 1e6, f"b{ESCAPE}_id": X[:, 1], f"c{ESCAPE}": np.array(["u", ESCAPE])[y]}
    )
    frame.assign(y=np.array(["v", ESCAPE])[y]).to_parquet("t.parquet")
    frame.iloc[:, 1:].to_parquet("narrow.parquet")
    frame.to_parquet(f"{ESCAPE}.parquet")
    for line in (
        "fit odd.npz model",
        "fit t.parquet model --label absent",
        "fit t.parquet model --label y --k 4 --holdout 0.3",
        "info model",
        "evaluate model t.parquet",
        "predict model narrow.parquet out.csv",
        "ingest *.parquet store",
        f"ingest {ESCAPE}.parquet store",
        f"ingest {ESCAPE}.parquet store --append",
    ):
        monkeypatch.setattr("sys.argv", ["rpdask", *line.split()])
        with suppress(SystemExit):
            main()
        printed = "".join(capsys.readouterr())
        assert printed.replace("\n", "").isprintable(), line
        assert "\\x1b" in printed or line.startswith("ingest *"), line
    with pytest.raises(InputError, match=r"holds \\x1b"):
        ingest("odd.npz", "other")
