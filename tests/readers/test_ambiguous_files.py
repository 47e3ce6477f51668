"""Files that could be read in two ways are read in the right one, or draw a message."""

import numpy as np
import pandas as pd
import pytest
import zarr

from rpdask import InputError, ingest
from rpdask.encoding.tags import items_in

SAVERS = {"npy": np.save, "npz": lambda path, X: np.savez(path, X=X), "zarr": zarr.save_array}


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize(("shape", "transposed"), [((3, 3), True), ((3, 4), True), ((4, 3), False)])
def test_a_second_array_is_transposed_as_the_first_was_if_it_fits_so(suffix, shape, transposed, tmp_path):
    first, second = (np.random.default_rng(len(size)).random(size) + size[1] for size in ((3, 5), shape))
    for name, X in ("first", first), ("second", second):
        SAVERS[suffix](str(tmp_path / f"{name}.{suffix}"), X)
    ingest(tmp_path / f"first.{suffix}", tmp_path / "store", transpose=True)
    grown = ingest(tmp_path / f"second.{suffix}", tmp_path / "store", append=True)
    np.testing.assert_array_equal(grown.X, np.vstack([first.T, second.T if transposed else second]))


@pytest.mark.parametrize("n_plain", [0, 40_000])
def test_one_line_in_another_encoding_does_not_garble_the_others(n_plain, tmp_path):
    lines = "x,drink\n" + "0.5,water\n" * n_plain + "1.5,café\n" * 40_000
    (path := tmp_path / "rows.csv").write_bytes(lines.encode() + "2.5,thé\n".encode("cp1252"))
    with pytest.raises(InputError, match=f"line {n_plain + 40_002}: it is not text in utf-8"):
        ingest(path)


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ('[2020, "sci-fi", null]', ["2020", "sci-fi"]),
        ("[rock 'n' roll, pop]", ["pop", "rock 'n' roll"]),
        ("[children's, women's]", ["children's", "women's"]),
        ("[np.str_('a, b'), u'c']", ["a, b", "c"]),
        ("['a' 'b']", ["a", "b"]),
    ],
)
def test_a_list_of_tags_loses_no_item_without_quotes(cell, tags):
    assert sorted(items_in(cell)) == tags


def test_one_label_file_for_files_that_are_given_out_of_order_is_refused(tmp_path):
    for name in "ab":
        np.save(tmp_path / name, np.full((2, 2), ord(name)))
    (labels := tmp_path / "labels.txt").write_text("b\nb\na\na\n")
    with pytest.raises(InputError, match="order of their names"):
        ingest([tmp_path / "b.npy", tmp_path / "a.npy"], label_file=labels)


def test_keys_that_are_most_of_the_ids_or_else_row_numbers_are_refused(tmp_path):
    pd.DataFrame({"id": [3, 1, 2, 4], "x": [0.5, 1, 2, 3]}).to_csv(rows := tmp_path / "rows.csv", index=False)
    (labels := tmp_path / "labels.csv").write_text("id,label\n0,zero\n1,one\n2,two\n3,three\n")
    with pytest.raises(InputError, match="lacks the id '4'"):
        ingest(rows, id="id", label_file=labels)


def test_a_header_that_the_first_file_lacked_draws_a_note(tmp_path, monkeypatch):
    (tmp_path / "first.csv").write_text("1.5,2.5,0\n3.5,4.5,1\n")
    (tmp_path / "second.csv").write_text("b,a,y\n5.5,6.5,0\n")
    ingest(tmp_path / "first.csv", tmp_path / "store", label=-1)
    monkeypatch.setattr("rpdask.runtime.progress.note", (notes := []).append)
    grown = ingest(tmp_path / "second.csv", tmp_path / "store", label="y", append=True)
    assert np.asarray(grown.X)[-1].tolist() == [5.5, 6.5]
    assert any("columns go by position: b as column 0, a as column 1" in note for note in notes)
