import bz2
import gzip
import lzma
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from rpdask import CompressiveFLD, InputError, SamplingSVC, ingest
from rpdask.readers import text
from rpdask.readers.options import Options, Reading
from tests.samples import blobs, shared, texts

CLEAN = b"1 1:0.5 3:-2\n-1 2:1e3\n1\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content):
        folder = tmp_path_factory.mktemp("read")
        (folder / "file").write_bytes(content)
        return ingest(folder / "file", folder / "store")

    return read


VARIANTS = {
    "clean": CLEAN,
    "windows": b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    "old mac": CLEAN.replace(b"\n", b"\r"),
    "utf-16": CLEAN.decode().encode("utf-16"),
    "untidy": b"# title\n\n+1\tqid:3  3:-1 1:.5 3:-1. # caf\xe9 9:9\n  -1.0 2:1E+3 \n\n1e0",
    "zero-based": b"1 0:0.5 2:-2\n-1 1:1000\n1\n",
    "gzip": gzip.compress(CLEAN),
    "bz2": bz2.compress(CLEAN),
    "xz": lzma.compress(CLEAN),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_svmlight_variants_agree(read, content):
    dataset = read(content)
    assert dataset.X.compute().todense().tolist() == [[0.5, 0, -2], [0, 1000, 0], [0, 0, 0]]
    assert dataset.y.compute().tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"1,2 1:1", "several labels"), (b"cat 1:1", "label")]
    + [(b"1 1:" + value, "finite number") for value in (b"nan", b"1e999", b"", b"1,5", b"1e", b"2:3", b"-")]
    + [(b"1 " + entry, "index:value") for entry in (b"7", b"-1:2", b"1.5:2", b"9223372036854775808:1", b"qi")],
)
def test_a_malformed_line_is_named(read, monkeypatch, line, cause):
    monkeypatch.setattr(text, "PIECE_BYTES", 20)
    with pytest.raises(InputError, match=f"file, line 11: .*{cause}"):
        read(CLEAN * 3 + b"\n" + line + b"\n" + CLEAN)


@pytest.mark.parametrize(
    "content", [b"", b"# nothing\n", gzip.compress(CLEAN * 99, mtime=0)[:-9], bz2.compress(CLEAN)[:-9]]
)
def test_empty_and_cut_off_files_are_refused(read, content):
    with pytest.raises(InputError, match=r"no rows|cut off"):
        read(content)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=50),
    st.sampled_from(["{!r}", "{:.25e}", "{:f}"]),
)
def test_numbers_are_read_as_python_reads_them(read, values, template):
    cells = [template.format(value) for value in values]
    dataset = read("".join(f"0 1:{cell}\n" for cell in cells).encode())
    assert dataset.X.compute().todense()[:, 0].tolist() == [float(cell) for cell in cells]


def test_damaged_input_gives_only_clean_errors(read):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(150):
        content = np.frombuffer(CLEAN * 2, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.choice(list(b"019:.e-#q \n\0\xff"), 2)
        with suppress(InputError):
            accepted += len(read(content.tobytes()[: rng.integers(5, 50)])) > 0
    assert 0 < accepted < 150


@pytest.mark.parametrize(
    "name",
    [
        "wild/a9a",
        "wild/a9a.t",
        "wild/heart_scale",
        "wild/heart_scale.bz2",
        "wild/svmlight_classification.txt",
        "wild/trec_news_2018.train",
    ],
)
def test_real_files_match_scikit_learn(tmp_path, name):
    X, y = load_svmlight_file(shared(name))
    dataset = ingest(shared(name), tmp_path / "store")
    np.testing.assert_array_equal(dataset.X.compute().todense(), X.toarray())
    np.testing.assert_array_equal(dataset.y.compute(), y)


def test_a_file_of_many_pieces_keeps_its_order(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 5000)
    X, y = texts(200, 300)
    dump_svmlight_file(X.toarray(), y, str(tmp_path / "file"))
    np.testing.assert_allclose(ingest(tmp_path / "file", tmp_path / "store").X.compute().todense(), X.toarray())


def test_a_second_file_takes_the_training_files_columns(read):
    model = SamplingSVC().fit(read(b"1 0:1 2:1\n-1 1:1 3:2\n1 0:2\n"))
    for content, row in (b"1 1:1\n", [0, 1, 0, 0]), (b"1 2:3 9:5\n", [0, 0, 3, 0]):
        assert model.decision_function(read(content)).compute() == pytest.approx(model.decision_function([row]))


def test_hashed_feature_numbers_train_and_predict(read):
    dataset = read(f"1 5:1 {2**62}:1\n0 {2**40}:1\n1 {2**62}:2\n0 7:1 {2**40}:2\n".encode())
    for model in CompressiveFLD(16, random_state=0), SamplingSVC(n_components=16, random_state=0):
        assert model.fit(dataset).score(dataset) == 1
        with pytest.raises(AttributeError, match="predicts without"):
            _ = model.coef_
    with pytest.raises(InputError, match="Project first"):
        SamplingSVC().fit(dataset)


def test_numpy_files_agree(tmp_path):
    X, y = blobs(40, 3)
    np.save(tmp_path / "c.npy", X)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(X.astype(">f8")))
    np.save(tmp_path / "y.npy", y)
    (tmp_path / "y.txt").write_text("\r\n".join(map(str, y)) + "\r\n\r\n")
    np.savez_compressed(tmp_path / "both.npz", X=X, y=y)
    sp.save_npz(tmp_path / "csr.npz", sp.csr_array(X))
    sp.save_npz(tmp_path / "csc.npz", sp.csc_array(X))
    for name, labels in {
        "c.npy": "y.npy",
        "fortran.npy": "y.txt",
        "both.npz": None,
        "csr.npz": "y.txt",
        "csc.npz": "y.npy",
    }.items():
        dataset = ingest(tmp_path / name, tmp_path / f"{name}.store", label_file=labels and tmp_path / labels)
        np.testing.assert_allclose((dataset.X @ np.eye(3)).compute(), X)
        np.testing.assert_array_equal(dataset.y.compute(), y)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": np.eye(3), "y": np.arange(2)}, "3 rows but 2 labels"),
        ({"X": np.eye(3).astype(object)}, "pickled"),
        ({"X": np.arange(3)}, "matrix"),
        ({"rows": np.eye(3)}, "no array named X"),
        ({"X": np.array([[1.0], [np.inf]])}, "Row 1"),
    ],
)
def test_bad_numpy_files_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{cause}"):
        ingest(tmp_path / "bad.npz", tmp_path / "store")
    assert [child.name for child in tmp_path.iterdir()] == ["bad.npz"]


def test_real_files_that_scikit_learn_cannot_read(tmp_path):
    expected = np.zeros((119, 137))
    for row, line in zip(expected, shared("wild/tfranking_train.txt").read_text().splitlines(), strict=True):
        for index, value in (entry.split(":") for entry in line.split()[2:]):
            row[int(index)] += float(value)
    X = ingest(shared("wild/tfranking_train.txt"), tmp_path / "store").X.compute().todense()
    np.testing.assert_allclose(X, np.trim_zeros(expected[:, 1:], "b", axis=1))
    with pytest.raises(InputError, match="several labels"):
        ingest(shared("wild/svmlight_multilabel.txt"), tmp_path / "other")


def test_a_large_file_is_split_and_several_files_are_joined(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PART_BYTES", 40)
    (tmp_path / "part-1").write_bytes(CLEAN * 9)
    (tmp_path / "part-2").write_bytes(gzip.compress(b"7 4:1\n"))
    assert len(text.split_file(tmp_path / "part-1", Reading(Options(), None, map, print))) > 3
    dataset = ingest(str(tmp_path / "part-*"), tmp_path / "store")
    assert (dataset.shape, dataset.y.compute().tolist()) == ((28, 4), [1, -1, 1] * 9 + [7])
    (tmp_path / "part-1").write_bytes(CLEAN * 9 + b"1 x")
    with pytest.raises(InputError, match="part-1, line 28"):
        ingest(str(tmp_path / "part-*"), tmp_path / "other")


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("rpdask.ingestion.sources.MAX_LINE_BYTES", 1000)
    monkeypatch.setattr(text, "PIECE_BYTES", 2**18)
    with pytest.raises(InputError, match="longer than the limit"):
        read(gzip.compress(b"1" + b" 1:1" * 10**5))


def test_an_empty_label_file_is_refused(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(3))
    (tmp_path / "labels").touch()
    with pytest.raises(InputError, match="3 rows but 0 labels"):
        ingest(tmp_path / "X.npy", tmp_path / "store", label_file=tmp_path / "labels")
