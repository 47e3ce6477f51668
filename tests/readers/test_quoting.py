"""No quote swallows a row, and users can overrule what is guessed of a CSV file."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpdask import CompressiveFLD, InputError, ingest, load
from rpdask.readers import text
from tests.samples import dense

NOTES = [f"note {number}" for number in range(300)]


@pytest.fixture(scope="module")
def notes_in(tmp_path_factory):
    def notes_in(content, **options):
        path = tmp_path_factory.mktemp("notes") / "file"
        path.write_bytes(content.encode())
        return ingest(path, keep="note", id="none", **options).obs["note"].compute().tolist()

    return notes_in


@pytest.fixture(params=[False, True], ids=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(text, "PART_BYTES", 1500)
        monkeypatch.setattr(text, "PIECE_BYTES", 400)


def written(notes, separator):
    return f"note{separator}x\n" + "".join(f"{note}{separator}{row % 7}\n" for row, note in enumerate(notes))


def with_notes(changes):
    return [changes.get(row, note) for row, note in enumerate(NOTES)]


@pytest.mark.parametrize("later", ['a 32" screen', '"again', '"Tides" was fine', "none"])
def test_the_quotes_of_an_unquoted_tsv_file_are_text(notes_in, pieces, later):
    notes = with_notes({20: '"first', 120: later, 299: '"last'})
    assert notes_in(written(notes, "\t")) == notes


@pytest.mark.parametrize(("separator", "later"), [("\t", 'a 32"'), (",", 'a 32"'), (",", 'a 32" screen'), (";", '"b')])
def test_quotes_that_would_swallow_rows_are_refused(notes_in, separator, later):
    with pytest.raises(InputError, match="line 22: a quote"):
        notes_in(written(with_notes({20: '"first', 120: later}), separator))


@pytest.mark.parametrize("note", ['32"', '32", used', '"', '"a" and "b"', 'a\\b"'])
@pytest.mark.parametrize("rows", [[10], [10, 250]])
def test_sparks_quotes_anywhere_in_a_cell(notes_in, pieces, note, rows):
    escaped = '"' + note.replace("\\", "\\\\").replace('"', '\\"') + '"'
    assert notes_in(written(with_notes(dict.fromkeys(rows, escaped)), ",")) == with_notes(dict.fromkeys(rows, note))


@given(st.lists(st.text('a"\\\n,\t;', max_size=6).map("a{}a".format), min_size=1, max_size=9), st.sampled_from(",\t;"))
def test_what_pythons_writer_wrote_comes_back_or_is_refused(notes_in, notes, separator):
    content = io.StringIO()
    rows = [["note", "x"], *([note, 0.5] for note in notes)]
    csv.writer(content, delimiter=separator, lineterminator="\n").writerows(rows)
    if all(line.count(separator) == 1 for line in content.getvalue().splitlines()) and "\n" in "".join(notes):
        return  # each line is also a row by itself
    assert notes_in(content.getvalue(), separator=separator) == notes


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"a^b^y\n1^2^p\n3^4^q\n", {"separator": "^"}),
        (b'  a   b  y \n  1   2  "p"\n  3   4  q\n', {"separator": "space"}),
        (b"1\x012\x01p\n3\x014\x01q\n", {"separator": "\x01"}),
        (b"7,8,9\n1,2,p\n3,4,q\n", {"header": True}),
        ("ширина,b,y\n1,2,p\n3,4,q\n".encode("cp1251"), {"encoding": "Windows-1251"}),
        ("a,b,y\n1,2,p\n3,4,q\n".encode("utf-32"), {"encoding": "utf-32"}),
    ],
)
def test_a_guess_is_overruled_also_for_a_second_file(content, options, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    data = ingest(path, label=-1, **options)
    assert (dense(data.X).tolist(), data.y.compute().tolist()) == ([[1, 2], [3, 4]], ["p", "q"])
    assert CompressiveFLD().fit(data).predict(path).tolist() == ["p", "q"]


def test_no_header_keeps_a_first_row_of_words(rpdask, tmp_path):
    (tmp_path / "t.csv").write_text("mauve,odd\n" + "red,a\nblue,b\n" * 3)
    rpdask("fit t.csv model --label 1 --no-header --method fld")
    rpdask("predict model t.csv out.csv")
    assert (load("model").classes_.tolist(), len(pd.read_csv("out.csv"))) == (["a", "b", "odd"], 7)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("x,y\n1,Москва\n2,Казань\n".encode("cp1251"), {}, "Give its `encoding`"),
        (b"x,y\n" + b"1,a\n" * 70_000 + "2,é\n".encode("cp1252"), {}, "line 70002: .* Give its `encoding`"),
        ("x,y\n1,é\n".encode("cp1252"), {"encoding": "utf-8"}, "line 2: it is not text in utf-8"),
        (b"x y\n1 a\n", {}, "give its `separator`"),
        (b"x,y\n1,a\n", {"separator": "::"}, "one ASCII character"),
        (b"x,y\n1,a\n", {"encoding": "zip"}, "such as cp1251"),
        (b"x,y\n1,a\n", {"header": 0}, "True, False or None"),
        (b'{"x": 1}\n', {"header": False}, "no use for `header`"),
    ],
    ids=range(8),
)
def test_a_message_names_the_option(content, options, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        ingest(tmp_path / "file", **options)
