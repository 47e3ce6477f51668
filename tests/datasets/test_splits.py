import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpdask import CompressiveFLD, InputError, ingest
from rpdask.datasets import splits, subsets
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import as_rows
from tests.samples import blobs

N = 10_000
RNG = np.random.default_rng(0)
Y = RNG.choice(3, N, p=[0.02, 0.28, 0.7])
NUMBERED = Dataset(as_rows(np.arange(N, dtype=float)[:, None], Y))


def numbers(dataset):
    return dataset.X.compute()[:, 0].astype(int)


@pytest.fixture(params=[2**20, 1024])
def piece_rows(request, monkeypatch, small_partitions):
    for module in splits, subsets:
        monkeypatch.setattr(module, "PIECE_ROWS", request.param)


@given(st.integers(0, 99), st.sampled_from([0.001, 0.5, 0.999]))
def test_masks_select_as_numpy_does(seed, share):
    first, second = np.random.default_rng(seed).random((2, N)) < [[share], [0.9]]
    twice = NUMBERED[first][second[first]]
    np.testing.assert_array_equal(numbers(twice), np.flatnonzero(first & second))
    np.testing.assert_array_equal(twice.y, Y[first & second])
    assert twice.classes == dict(zip(*np.unique(Y[first & second], return_counts=True), strict=True))


def test_a_split_is_seeded_and_keeps_each_classes_share(piece_rows):
    train, test = NUMBERED.split(0.2, random_state=1)
    np.testing.assert_array_equal(np.sort([*numbers(train), *numbers(test)]), np.arange(N))
    np.testing.assert_allclose(list(test.classes.values()), 0.2 * np.bincount(Y), atol=1)
    assert [np.array_equal(numbers(test), numbers(NUMBERED.split(0.2, random_state=s)[1])) for s in (1, 2)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "groups", [RNG.integers(40, size=N), Y * 1000 + RNG.integers(10, size=N), np.arange(N) // 5000]
)
def test_groups_stay_on_one_side(piece_rows, groups):
    train, test = NUMBERED.split(0.2, by=groups.astype(str), random_state=0)
    assert not set(groups[numbers(train)]) & set(groups[numbers(test)])
    assert len(train) + len(test) == N
    if groups.max() > 1:
        np.testing.assert_allclose(list(test.classes.values()) / np.bincount(Y), 0.2, atol=0.08)


def test_groups_come_from_a_kept_column(tmp_path):
    (tmp_path / "rows.csv").write_text("x,Donor,y\n" + "".join(f"{i},d{i % 5},{i % 2}\n" for i in range(20)))
    data = ingest(tmp_path / "rows.csv", tmp_path / "store", label="y", keep="donor")
    assert len(set(data.split(0.2, by="donor")[1].obs["Donor"].compute())) == 1
    with pytest.raises(InputError, match="not a kept column"):
        data.split(by="day")
    with pytest.raises(InputError, match="one group"):
        data.split(by=np.zeros(20))


def test_rows_out_of_order_are_refused_not_sorted():
    with pytest.raises(InputError, match="rising"):
        NUMBERED[[3, 1]]
    assert CompressiveFLD().fit(NUMBERED[np.arange(0, N, 2)]).n_features_in_ == 1


def test_a_subset_cannot_replace_its_own_store(tmp_path):
    part = ingest(blobs(), tmp_path / "store").split()[0]
    with pytest.raises(InputError, match="lies inside the input"):
        ingest(part, tmp_path / "store", overwrite=True)
