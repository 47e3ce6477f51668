"""Holding out by time and by groups, however the values are typed."""

import numpy as np
import pandas as pd
import pytest

from rpdask import InputError, ingest
from rpdask.datasets.inputs import as_rows
from rpdask.validation.splits import Holdout


def held_rows(values, key="last", **how):
    n_rows = len(values)
    data = as_rows(np.zeros((n_rows, 1)), np.arange(n_rows) % 2)
    splits = Holdout(**{key: values}, **how).splits(data, 0).splits
    return [np.flatnonzero(split.held.bits(0, n_rows)).tolist() for split in splits]


TIMES = pd.date_range("2026-01-01", periods=200, freq="17min")


@pytest.mark.parametrize("times", [TIMES, TIMES.tz_localize("Asia/Tokyo"), TIMES.to_period("min"), np.arange(200.0)])
def test_timestamps_give_a_share_of_the_rows(times):
    times = pd.Series(times)
    assert held_rows(times) == [list(range(160, 200))]
    assert held_rows(times, share=0.1) == [list(range(180, 200))]
    assert held_rows(times, n_folds=2) == [list(range(100, 150)), list(range(150, 200))]


def test_days_are_held_out_whole_and_never_as_one_row():
    days = np.arange(200) // 20
    assert held_rows(days) == [list(range(180, 200))]
    assert held_rows(days, share=0.35) == [list(range(140, 200))]
    assert held_rows(np.append(np.arange(200) // 100, 2)) == [list(range(100, 201))]


@pytest.mark.parametrize(
    "periods",
    [
        ["11/2025", "12/2025", "01/2026"],
        ["Q3 2025", "Q4 2025", "Q1 2026"],
        ["2025Q3", "2025Q4", "2026Q1"],
        ["Nov 2025", "December 2025", "Jan 2026"],
        ["2025-W51", "2025-W52", "2026-W1"],
        ["NA", "2025-12", "2026-01"],
        ["null", "day9", "day10"],
    ],
)
def test_periods_are_put_in_order_of_time(periods):
    assert held_rows(np.repeat(periods, 20)) == [list(range(40, 60))]


@pytest.mark.parametrize(
    "periods",
    [["sep", "oct"], ["okt", "dez"], ["12.2025", "01.2026"], [122025, 12026], ["Q4 25", "Q1 26"], ["day9", "unknown"]],
)
def test_periods_without_a_sure_order_are_refused(periods):
    with pytest.raises(InputError, match="cannot be put in order"):
        held_rows(np.repeat(periods, 20))


def test_a_group_is_one_group_however_it_is_typed():
    spellings = [int, float, str, "{:03d}".format, " {}.0 ".format]
    groups = np.arange(100) // 10
    typed = np.array([spellings[row % 5](group) for row, group in enumerate(groups.tolist())], object)
    assert held_rows(typed, "by", n_folds=5) == held_rows(groups, "by", n_folds=5)


def test_a_split_repeats_by_default():
    data = ingest(np.arange(100.0)[:, None], y=np.arange(100) % 2)
    np.testing.assert_array_equal(data.split()[1].X.compute(), data.split()[1].X.compute())
