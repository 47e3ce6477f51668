"""Counter-based random numbers (SplitMix64): each is a pure function of a key and its position.

Saved models hold seeds instead of matrices, so every value here is part of the model format.
"""

from hashlib import blake2b

import numpy as np

from rpdask.errors import check_count
from rpdask.native.elementary import logarithm, sine_cosine
from rpdask.native.jit import Array, compiled, inlined, row_by_row


def stream(seed: int, *names: object) -> np.uint64:
    """Return the key of the stream that ``names`` single out among those of one seed."""
    text = "/".join(map(str, (seed, *names)))
    return np.uint64(int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little"))


@inlined
def bits(key: np.uint64, position: int) -> np.uint64:
    """Return 64 random bits: output number ``position`` of SplitMix64 started at ``key``."""
    z = np.uint64(key) + (np.uint64(position) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def words(key: np.uint64, count: int) -> Array:
    """Return the first ``count`` outputs of `bits`."""
    out = np.empty(count, np.uint64)
    for position in range(count):
        out[position] = bits(key, position)
    return out


@compiled
def uniforms(key: np.uint64, positions: Array) -> Array:
    """Return a number strictly between 0 and 1 for each position."""
    out = np.empty(len(positions))
    for i in range(len(positions)):
        out[i] = (np.int64(bits(key, positions[i]) >> np.uint64(12)) + 0.5) * 2.0**-52
    return out


@compiled
def normals(key: np.uint64, columns: Array, count: int) -> Array:
    """Return ``count`` standard normal float32 numbers for each of ``columns``, by the Box-Muller transform."""
    n_pairs = (count + 1) // 2
    out = np.empty((len(columns), count), np.float32)
    radius_bits, angle_bits = np.empty(n_pairs, np.int32), np.empty(n_pairs, np.int32)
    sines = np.empty(n_pairs, np.float32)
    for j in range(len(columns)):
        column_key = bits(key, columns[j])
        row = out[j]
        for i in range(n_pairs):
            word = bits(column_key, i)
            radius_bits[i] = word >> np.uint64(33)
            angle_bits[i] = word & np.uint64(0xFFFFFF)
        for i in range(n_pairs):
            uniform = (np.float32(radius_bits[i]) + np.float32(0.5)) * np.float32(2.0**-31)
            radius = np.sqrt(np.float32(-2) * logarithm(uniform))
            sine, cosine = sine_cosine(np.float32(angle_bits[i]) * np.float32(2.0**-24))
            row[i], sines[i] = radius * cosine, radius * sine
        second_half = row[n_pairs:]
        for i in range(count - n_pairs):
            second_half[i] = sines[i]
    return out


@compiled
def signs(key: np.uint64, positions: Array) -> Array:
    out = np.empty(len(positions), np.float32)
    for i, position in enumerate(positions):
        out[i] = 1 - 2 * np.int64(bits(key, position) >> np.uint64(63))
    return out


@compiled
def choices(key: np.uint64, columns: Array, count: int, values: Array) -> Array:
    """Return ``count`` equally likely picks from a few ``values`` for each of ``columns``: four from 64 bits."""
    out = np.empty((len(columns), count + 3), values.dtype)
    for j in range(len(columns)):
        column_key = bits(key, columns[j])
        for i in range((count + 3) // 4):
            word = bits(column_key, i)
            for part in range(4):
                share = (word >> np.uint64(16 * part)) & np.uint64(0xFFFF)
                out[j, 4 * i + part] = values[(share * np.uint64(len(values))) >> np.uint64(16)]
    return np.ascontiguousarray(out[:, :count])


def distinct(key: np.uint64, count: int, limit: int) -> Array:
    """Return ``count`` different whole numbers below ``limit``, in random order."""
    if limit <= 8 * count:
        return np.argsort(words(key, limit))[:count].astype(np.uint64)
    draws = words(key, 2 * count + 64) % np.uint64(limit)  # at most an eighth are repeats, so these are enough
    _, first_occurrences = np.unique(draws, return_index=True)
    return draws[np.sort(first_occurrences)[:count]]


def seed_from(random_state: int | np.random.Generator | np.random.RandomState | None) -> int:
    """Return a seed for scikit-learn's ``random_state``."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**63, dtype=np.int64))
    return check_count("random_state", random_state, least=0)


@row_by_row
def shuffle(values: Array, key: np.uint64) -> None:
    """Shuffle in place (Fisher-Yates)."""
    for i in range(len(values) - 1):
        j = i + np.int64((bits(key, i) >> np.uint64(32)) * np.uint64(len(values) - i) >> np.uint64(32))
        values[i], values[j] = values[j], values[i]
