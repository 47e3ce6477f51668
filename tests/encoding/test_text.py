"""Words and their buckets, against a plain reading of the model format."""

import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from rpdask.encoding.text import Strings, commonest_terms, count_terms, crc32s
from tests.models.reader import term_buckets

WIDE = 2**26
TEXTS = st.text(
    st.characters(codec="utf-8") | st.sampled_from("aB1# _-éß\u0301猫ですก้😀©\u200d\ufe0f\u20e3\xad🏽🇸🇪"), max_size=40
)


def terms_of(text, ngrams=1):
    names = commonest_terms(Strings.of([text]), [np.array([2])], ngrams, WIDE, 1000)
    row = count_terms(Strings.of([text]), 1, ngrams, WIDE)
    return {names[bucket]: count for bucket, count in zip(row.indices, row.data, strict=True)}


@given(st.lists(TEXTS))
def test_checksums_are_zlibs(texts):
    assert crc32s(*Strings.of(texts)).tolist() == [zlib.crc32(text.encode()) for text in texts]


@given(
    st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8),
    st.integers(1, 4),
    st.sampled_from([1, 3, 10, 22]),
    st.booleans(),
    st.integers(0, 5),
)
def test_counts_follow_the_format(rows, ngrams, bits, canonical, char_ngrams):
    columns = Strings.of(text for column in zip(*rows, strict=True) for text in column)
    X = count_terms(columns, len(rows), ngrams, 2**bits, canonical, char_ngrams)
    assert X.has_canonical_format
    for number, cells in enumerate(rows):
        expected = Counter(
            bucket for text in cells for bucket in term_buckets(text, ngrams, 2**bits, canonical, char_ngrams)
        )
        assert dict(zip(X[[number]].indices, X[[number]].data, strict=True)) == expected


@pytest.mark.parametrize("ngrams", [1, 2, 3])
def test_terms_are_scikit_learns(ngrams):
    text = "The cat's hat, the CAT and the Hat: 2 hats_in all. Über ΟΔΟΣ привет, привет мир مرحبا بالعالم"
    analyse = CountVectorizer(preprocessor=str.casefold, token_pattern=r"\w+", ngram_range=(1, ngrams)).build_analyzer()
    assert terms_of(text, ngrams) == Counter(analyse(text))


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("我爱猫。ok", ["我", "爱", "猫", "我爱", "爱猫", "ok"]),
        ("good😀 \uff21\uff22", ["good", "😀", "ab"]),
        ("Cafe\u0301", ["café"]),
        (" ,.- ", []),
    ],
)
def test_words_of_any_script(text, terms):
    assert terms_of(text) == dict.fromkeys(terms, 1)


def test_runs_of_characters_are_scikit_learns():
    text = "The cats hats the CATS Über привет приветик"
    analyse = CountVectorizer(analyzer="char_wb", ngram_range=(1, 4)).build_analyzer()
    expected = [*Counter(run for run in analyse(text) if run != " ").values(), *Counter(text.lower().split()).values()]
    assert sorted(count_terms(Strings.of([text]), 1, 1, WIDE, char_ngrams=4).data) == sorted(expected)


def test_similar_words_spread_evenly():
    counts = count_terms(Strings.of([" ".join(f"w{i}" for i in range(100_000))]), 1, 2, 1024).toarray()
    assert 0.85 < np.var(counts) / np.mean(counts) < 1.15  # as for Poisson's law


def buckets_of(text):
    return count_terms(Strings.of([text]), 1, 1, WIDE).indices.tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        ["Straße", "STRASSE", "Stra\xadsse", "STRA\u1e9eE"],
        ["οδος", "ΟΔΟΣ"],
        ["\u0390", "\u03aa\u0301"],
        ["\ufb01n", "\ufefffin\u200e", "\U0001d405in"],
        ["\u2764", "\u2764\ufe0f"],
        ["1\u20e3", "1\ufe0f\u20e3"],
    ],
)
def test_spellings_that_unicode_folds_together_are_one_word(spellings):
    (buckets,) = {tuple(buckets_of(spelling)) for spelling in spellings}
    assert len(buckets) == 1


def test_each_emoji_sequence_is_one_word_of_its_own():
    regions = (
        "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in code) + "\U000e007f" for code in ("gbeng", "gbsct")
    )
    keycaps = (f"{key}\ufe0f\u20e3" for key in "12#*")
    emoji = [
        "🇸🇪",
        "🇪🇸",
        "👍",
        "👍🏽",
        "👍🏿",
        "👩\u200d👧",
        "👩🏽\u200d💻",
        "👩",
        "\U0001fa77",
        "↔",
        *regions,
        *keycaps,
    ]
    alone = [buckets_of(sequence) for sequence in emoji]
    assert {len(buckets) for buckets in alone} == {1}
    assert buckets_of("".join(emoji)) == sorted(bucket for (bucket,) in alone)
    assert len(buckets_of("".join(emoji))) == len(emoji)
