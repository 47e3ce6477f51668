"""One value has one meaning, however it is typed or spelt."""

import zlib
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpdask.encoding.text import Strings
from rpdask.encoding.values import ValueIndex, canonical, canonical_hashes, identity

SAME = [
    [7, 7.0, np.float32(7), Decimal("7.000"), "7", "7.0", "+7", " 7. ", "7e0", "0.7E+1", "007", "\uff17"],
    [0, -0.0, Decimal("0E-9"), "-0", False, "FALSE"],
    [True, np.True_, "True", "true", 1],
    [0.1, "0.10", ".1", Decimal("0.100")],
    [5012345678900, "5.0123456789e+12", "5012345678900.0"],
    [2**64 + 1, "18446744073709551617.0"],
    [2**64],
    ["café", "cafe\u0301"],
    [date(2024, 1, 31), datetime(2024, 1, 31), "2024/1/31", "2024-01-31 00:00:00.000000000", "2024-01-31T01:00+01"],
    [datetime(2024, 1, 31, tzinfo=timezone(timedelta(hours=1))), "2024-01-30 23:00:00 UTC"],
    [None, np.nan, "", " "],
]
CELLS = st.one_of(
    st.text("0019.-+eE", max_size=9),
    st.text("aeé\u0301\uff17 1", max_size=4),
    st.sampled_from(["true", "FALSE", "tree", "2024-1-1", "2024.01.31", "2024/12/1 10:00", "1234.500", "10.0.0.10"]),
    st.datetimes().map(str),
).map(str.strip)


def test_spellings_of_a_value_agree_and_values_differ():
    texts = [set(map(canonical, spellings)) for spellings in SAME]
    assert all(len(of_value) == 1 for of_value in texts)
    assert len(set().union(*texts)) == len(SAME)


@given(st.decimals(-(10**30), 10**30, allow_nan=False, places=12))
def test_a_number_keeps_every_digit(number):
    assert Fraction(canonical(number)) == Fraction(number)


@settings(max_examples=300)
@given(st.lists(CELLS, max_size=20))
def test_hashes_are_those_of_the_canonical_text(cells):
    assert canonical_hashes(Strings.of(cells)).tolist() == [zlib.crc32(canonical(cell).encode()) for cell in cells]


@pytest.mark.parametrize(("first", "second"), [("01", "1"), ("Co", "CO"), ("a", "A")])
def test_codes_stay_apart_in_one_column_but_are_found_alone(first, second):
    assert identity(first) != identity(second)
    assert [ValueIndex([first, second]).index_of(cell) for cell in (first, second)] == [0, 1]
    assert ValueIndex(["other", first]).index_of(second) == 1


@pytest.mark.parametrize(
    ("first", "second"), [("spam", "Spam"), ("no", "NO"), (">50K", ">50K."), ("Straße", "STRASSE")]
)
def test_words_are_one_value_in_any_case(first, second):
    assert identity(first) == identity(second)
