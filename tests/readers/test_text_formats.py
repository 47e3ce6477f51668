"""A column that is nearly all numbers or dates is read, or refused with the cell that is in the way."""

import re
from datetime import UTC, datetime, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rpdask import CompressiveFLD, InputError, encode, ingest
from tests.samples import dense

EVENING = (datetime(2024, 1, 31, 18, 30, tzinfo=UTC) - datetime(1970, 1, 1, tzinfo=UTC)).total_seconds() / 86400


def days(text):
    return np.datetime64(text, "D").astype(float)


@pytest.fixture
def read(tmp_path):
    def read(cells):
        frame = pd.DataFrame({"v": cells, "x": 0.5, "y": np.arange(len(cells)) % 2})
        frame.to_csv(tmp_path / "t.csv", index=False)
        return ingest(tmp_path / "t.csv", label="y")

    return read


@pytest.mark.parametrize(
    "values",
    [
        {"($1,204.50)": -1204.5, " $-   ": 0, " $ 77.25 ": 77.25, "$(3.00)": -3, "-$4.50": -4.5, "$-4": -4, "5.5": 5.5},
        {"1.204,50-": -1204.5, "3,25 €": 3.25, "- €": 0, "(2,50 €)": -2.5},
        {"CHF 1'200.50": 1200.5, "\u22123": -3},
        {"(12.5%)": -0.125, "7 %": 0.07},
        {"12.5 kg": 12.5, "-3kg": -3, "1,200.5 kg": 1200.5},
        {"20°C": 20, "-1.5 °C": -1.5},
        {"0:00": 0, "6:00 PM": 0.75, "36:00:00": 1.5, "2 days 12:00:00": 2.5},
        {"-8 days +06:00:00": -7.75, "P18DT12H0M0S": 18.5, "P-1DT18H": -0.25, "PT90M": 0.0625},
        {"0001-01-01": days("0001-01-01"), "9999-12-31 00:00:00": days("9999-12-31")},
        {
            "2024-03": days("2024-03"),
            "2024Q2": days("2024-04"),
            "Nov 2025": days("2025-11"),
            "11/2025": days("2025-11"),
        },
        {"2025-W47": days("2025-11-17"), "2025-11-17/2025-11-23": days("2025-11-17")},
        dict.fromkeys(
            [
                "2024-01-31 18:30:00 UTC",
                "2024-01-31T18:30:00.000Z",
                "2024-01-31 19:30:00+01",
                "2024-01-31 10:30:00.000 -0800",
                "2024-02-01 00:00:00.0000000 +05:30",
                "2024-01-31 13:30:00.000 America/New_York",
                "2024-01-31T19:30+01:00[Europe/Paris]",
                "2024-01-31-18.30.00.000000",
            ],
            EVENING,
        ),
        dict.fromkeys(
            [
                "31-JAN-24 06.30.00.000000 PM",
                "31JAN2024:18:30:00",
                "Jan 31 2024  6:30PM",
                "January 31st, 2024 at 6:30 p.m.",
                "Wed, 31 Jan 2024 18:30:00 GMT",
                "Wed Jan 31 19:30:00 +0100 2024",
                "31/Jan/2024:11:30:00 -0700",
            ],
            EVENING,
        ),
        dict.fromkeys(["1/31/2024 6:30:00 PM", "01/31/24, 18:30"], EVENING),
    ],
    ids=lambda values: next(iter(values)),
)
@pytest.mark.parametrize("n_copies", [1, 30])
def test_cells_have_their_values(read, values, n_copies):
    found = dense(read(list(values) * n_copies).X)
    np.testing.assert_allclose(found, [[value, 0.5] for value in values.values()] * n_copies, rtol=1e-12)


@pytest.mark.parametrize("mark", ["\\N", "NULL", "(null)", "<NA>", "NaT", "n.a.", "#N/A", "--", "\u2014", "0000-00-00"])
def test_marks_of_a_missing_cell_are_imputed(read, mark):
    assert dense(read(["1.5", mark, "2.5"] * 10).X)[1, 0] == 2
    assert dense(read(["1970-01-01", mark, "1970-01-03"] * 10).X)[1, 0] == 1


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: str(row.tolist()),
        np.array2string,
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row)),
    ],
)
def test_lists_of_numbers_in_a_cell(read, spell):
    vectors = np.random.default_rng(0).normal(size=(40, 16)).round(4)
    np.testing.assert_array_equal(dense(read(list(map(spell, vectors))).X)[:, :-1], vectors)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("{}", "unknown"),
        ("{}.5", "<0.1"),
        ("${}.25", "pending"),
        ("${}.25", "€3.25"),
        ("{}.5 kg", "3 lb"),
        ("{}k", "900"),
        ("{}%", "n.s."),
        ("2026-03-01 10:{:02}:00", "infinity"),
        ("2026-03-01 10:{:02}:00", "2026-02-30 10:00:00"),
        ("Mar 1 2026 10:{:02} AM", "not yet"),
        ("[0.5, {}]", "[1.5]"),
        ("[0.5, {}]", "[0.1, ..., 0.2]"),
    ],
)
@pytest.mark.parametrize("row", [1, 45])
def test_a_cell_in_the_way_is_named(read, usual, odd, row):
    with pytest.raises(InputError, match=f"'v'.*{re.escape(odd)}"):
        read([odd if number == row else usual.format(number) for number in range(60)])


@pytest.mark.parametrize(
    "usual", ["2026-03-01 10:{:02}:00 IST", "R${}.50", "{}.5 m/s2", "Jan-{:02}", "48.{},11.5", "Rs. {}", "{}h 5m"]
)
def test_numbers_and_dates_in_no_known_format_are_refused(read, usual):
    with pytest.raises(InputError, match="holds numbers or dates"):
        read([usual.format(number % 40) for number in range(120)])


def test_a_few_grades_are_categories_with_a_warning(read):
    with pytest.warns(UserWarning, match="because of 'more'"):
        assert read(["2", "4", "6", "more"] * 9).shape[1] == 5


@pytest.mark.parametrize(
    "usual", ["10.0.{0}.{0}", "{0}0-{0}9", "({0}, 99]", "A{0}", "v1.{0}", "{0}f3a{0}", "{0} Main Street"]
)
def test_names_with_digits_are_categories(read, usual, recwarn):
    assert read([usual.format(number % 30) for number in range(90)]).shape[1] == 31
    assert not recwarn


@pytest.mark.parametrize(
    ("trained", "given", "cause"),
    [
        (["2024-01-31", "2024-03-01"], 1706659200000, "bare numbers"),
        (["2024-01-31", "2024-03-01"], "45322", "bare numbers"),
        (["1.5", "2.5"], pd.Timestamp("2024-01-31"), "was a number in training"),
        (["1.5 kg", "2.5 kg"], "3 lb", "in kg in training, but here has '3 lb'"),
        (["1.5", "2.5"], "3k", "here has '3k'"),
    ],
)
def test_a_model_refuses_cells_that_measure_something_else(read, trained, given, cause):
    model = CompressiveFLD().fit(read(trained * 3))
    record = {"v": given, "x": 0.5}
    for rows in record, pd.DataFrame([record]):
        with pytest.raises(InputError, match=cause):
            model.predict(rows)


@pytest.mark.parametrize("frequency", ["M", "Q", "W", "D"])
def test_periods_are_their_first_days_in_every_form(frequency, tmp_path):
    frame = pd.DataFrame({"p": pd.period_range("2020-01-06", periods=5, freq=frequency)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for source, options in (frame, {}), (tmp_path / "t.csv", {"separator": ","}), (tmp_path / "t.parquet", {}):
        assert dense(ingest(source, **options).X)[:, 0].tolist() == list(map(days, frame.p.dt.start_time))


def test_sizes_in_many_units_are_categories_with_a_warning(read):
    sizes = [f"{number}.5 {unit}" for number in range(5) for unit in ("OZ", "LB", "GA", "CT", "L", "ML")]
    with pytest.warns(UserWarning, match="read as text"):
        assert read(sizes * 3).shape[1] == 31


@pytest.mark.parametrize("kind", [pa.time32("s"), pa.time64("us"), pa.time64("ns")], ids=str)
def test_typed_times_of_day_are_scored_as_spelt_ones(read, kind):
    model = CompressiveFLD().fit(read(["6:00", "18:00", "12:00"] * 4))
    table = pa.table({"v": pa.array([time(6), time(18), None], kind), "x": [0.5] * 3})
    np.testing.assert_allclose(encode(model, table)[:, 0], [0.25, 0.75, 0.5])
