"""A reader of saved models, written from ``docs/model-format.md`` with zarr and NumPy alone."""

import re
import unicodedata
from collections import Counter
from datetime import datetime, timedelta
from functools import reduce
from hashlib import blake2b
from itertools import combinations, combinations_with_replacement, product
from math import factorial, prod

import numpy as np
import zarr


def read(path):
    group = zarr.open_group(path, mode="r")
    manifest = group.attrs["rpdask"]
    assert (manifest["kind"], manifest["format_version"]) == ("model", 3)

    def resolved(value):
        if isinstance(value, list):
            return list(map(resolved, value))
        if not isinstance(value, dict):
            return value
        if "$array" in value:
            return group[value["$array"]][:]
        if "$float" in value:
            return float(value["$float"])
        if "$csr" in value:
            parts = resolved(value["$csr"])
            dense = np.zeros((len(parts["indptr"]) - 1, parts["n_features"]))
            dense[np.repeat(np.arange(len(dense)), np.diff(parts["indptr"])), parts["indices"]] = parts["data"]
            return dense
        return {key: resolved(item) for key, item in value.items()}

    return {name: resolved(manifest[name]) for name in ("n_features", "schema", "steps", "head")}


def mapped(steps, X):
    return reduce(lambda X, step: apply(step, X), steps, X)


def classify(model, X):
    """The scores, the predictions, and any probabilities."""
    head = model["head"]
    scores = mapped([*model["steps"], head["scores"]], X)
    of_classes = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    by_votes = head["scores"]["kind"] == "pair_votes" and scores.shape[1] > 1
    places = (np.rint(of_classes) if by_votes else of_classes).argmax(axis=1)
    above = scores > (0 if head["thresholds"] is None else head["thresholds"])
    places = 1 * above[:, 0] if scores.shape[1] == 1 else places
    predictions = 1 * above if head["tagged"] else head["classes"][places]
    if own := head["rejection"]:
        distances = np.linalg.norm((of_classes - own["centres"][places]) @ own["whitening"], axis=1)
        a, b, c = own["weights"][places].T
        top = of_classes[range(len(X)), places]
        rejected = a * top + b * distances + c < 0
        if own.get("least_score") is not None:
            rejected |= top < own["least_score"]
        predictions = np.where(rejected, "unassigned", predictions)
    if not head["probabilities"]:
        return scores, predictions, None
    logits = head["probabilities"]["factor"] * of_classes + head["probabilities"]["biases"]
    if head["tagged"]:
        return scores, predictions, 1 / (1 + np.exp(-logits))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return scores, predictions, odds / odds.sum(axis=1, keepdims=True)


UNSPACED = [(0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3005, 0x3007), (0x3040, 0x30FF), (0x3400, 0x4DBF)]
UNSPACED += [(0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF)]


IGNORABLE = [(0xAD, 0xAD), (0x34F, 0x34F), (0x61C, 0x61C), (0x115F, 0x1160), (0x17B4, 0x17B5), (0x180B, 0x180F)]
IGNORABLE += [
    (0x200B, 0x200F),
    (0x202A, 0x202E),
    (0x2060, 0x206F),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFEFF, 0xFEFF),
]
IGNORABLE += [(0xFFA0, 0xFFA0), (0xFFF0, 0xFFF8), (0x1BCA0, 0x1BCA3), (0x1D173, 0x1D17A), (0xE0000, 0xE0FFF)]
CANONICAL_KINDS = {
    "J": [(0x200D, 0x200D)],
    "K": [(0x20E3, 0x20E3)],
    "F": [(0x1F1E6, 0x1F1FF)],
    "T": [(0x1F3FB, 0x1F3FF), (0xE0020, 0xE007F)],
    "I": IGNORABLE,
    "S": [(0x1F000, 0x1FAFF), (0x2194, 0x2194), (0x25FB, 0x25FE), (0x2934, 0x2935), (0x3030, 0x3030), (0x303D, 0x303D)],
    "#": [(ord("#"), ord("#")), (ord("*"), ord("*"))],
}
EMOJI = "(S|F[IJT]*F|#K)([MKTI]|J[IJT]*S|J)*"


def lies_in(ranges, character):
    return any(low <= ord(character) <= high for low, high in ranges)


def kind_of(character, canonical):
    for kind, ranges in CANONICAL_KINDS.items() if canonical else ():
        if lies_in(ranges, character):
            return kind
    category = unicodedata.category(character)
    if category[0] in "LN" or character == "_":
        return "U" if lies_in(UNSPACED, character) else "L"
    return "M" if category[0] == "M" else "S" if category == "So" else " "


def term_buckets(text, ngrams, width, canonical=True, char_ngrams=0):
    def bucket(term):
        return ((term ^ term >> 32) * golden % 2**64 >> 32) % width

    def characters(word):
        skipped = "IJ" if re.match(EMOJI, word[0]) else "IJT"
        kept = "".join(text[at] for at in range(*word.span()) if kinds[at] not in skipped)
        if word[0][0] == "F":  # a modifier counts only after a whole flag
            kept = kept[0] + kept[1:].lstrip("".join(c for c in kept if kind_of(c, True) == "T"))
        return kept

    def fnv(word):
        return reduce(lambda h, byte: (h ^ byte) * 0x100000001B3 % 2**64, characters(word).encode(), basis)

    basis = 0xCBF29CE484222325
    golden = 0x9E3779B97F4A7C15
    text = unicodedata.normalize("NFKC", text)
    text = unicodedata.normalize("NFKC", text.casefold()) if canonical else text.lower()
    text = re.sub("([0-9#*])\ufe0f?\u20e3", " \\1\u20e3 ", text) if canonical else text
    kinds = "".join(kind_of(character, canonical) for character in text)
    found = list(re.finditer(f"{EMOJI}|L[LMKIJT]*|[UF][MKIJT]*", kinds))
    padded = []
    for last, word in enumerate(found):
        paired = last and found[last - 1].end() == word.start() and found[last - 1][0][0] == word[0][0] == "U"
        term = 0
        for earlier in found[last::-1][: max(ngrams, 1 + paired)]:
            term = (term * golden + fnv(earlier)) % 2**64
            yield bucket(term)
        padded.append((padded.pop()[:-1] if paired else " ") + characters(word) + " ")
    for word, length in product(padded, range(1, char_ngrams + 1)):
        for run in (word[start : start + length] for start in range(len(word) - length + 1)):
            if run != " ":
                yield bucket(reduce(lambda term, character: (term * golden + ord(character)) % 2**64, run, basis))


def over(X, sizes):
    return X / np.where(sizes > 0, sizes, 1)[:, None]


def apply(step, X):
    name, _, family = step["kind"].rpartition("_")
    if name == "principal":
        return (X - step["mean"]) @ step["axes"]
    if family == "projection":
        return X @ projection(name, step["seed"], step["width"], step["n_features"], step.get("nonzeros")).T
    if name == "nystrom":
        kernel = [step["design"][field] for field in ("kernel", "gamma", "degree", "coef0")]
        return kernel_values(X, step["landmarks"], *kernel, None) @ step["basis"]
    if family == "features":
        return features(name, X, **step["design"])
    match step["kind"]:
        case "scale_columns":
            return (X - (0 if step["means"] is None else step["means"])) / step["scales"]
        case "auto_scaling":
            return auto_scaled(step, X)
        case "bins":
            return binned(step, X)
        case "log_columns":
            return np.where(step["logged"], np.sign(X) * np.log(1 + np.abs(X)), X) / step["scales"]
        case "unit_length":
            return over(X, np.linalg.norm(X, axis=1))
        case "tfidf":
            X = np.where(X > 0, 1 + np.log(np.where(X > 0, X, 1)), 0) * step["idf"]
            return over(X, np.linalg.norm(X, axis=1))
        case "lognorm":
            return np.log(1 + 10_000 * over(X, X.sum(axis=1)))
        case "centre_distances":
            return np.linalg.norm(X[:, None] - step["centres"], axis=2)
        case "side_by_side":
            return np.hstack([apply(own, X) for own in step["maps"]])
        case "coordinates":
            return mapped([*step["steps"], step["head"]["scores"], step["head"]["coordinates"]], X)
        case "linear":
            return X @ step["weights"] + step["intercepts"]
        case "sparse_linear":
            scores = np.tile(step["intercepts"], (len(X), 1))
            for feature, start, stop in zip(step["features"], step["starts"][:-1], step["starts"][1:], strict=True):
                scores[:, step["columns"][start:stop]] += X[:, [feature]] * step["values"][start:stop]
            return scores
        case "kernel":
            return kernel_values(X, step["landmarks"], **step["kernel"]) @ step["dual_coef"].T + step["intercepts"]
        case "pair_votes":
            return votes(step, X)
        case "cell_votes":
            return np.vstack([votes_in_its_cell(step, x[None]) for x in X])


def auto_scaled(step, X):
    X = X.astype(float)
    z = (X[:, step["numbers"]] - step["centres"]) / step["spreads"]
    X[:, step["numbers"]] = np.where(abs(z) > 4, np.sign(z) * (4 + np.log(np.maximum(abs(z) - 3, 1))), z)
    X[:, step["counts"]] = apply({"kind": "tfidf", "idf": step["count_weights"]}, X[:, step["counts"]])
    return X


def code(field, x):
    v = x[field["feature"]]
    if field["kind"] == "levels":
        return max((i for i in range(1, field["width"] + 1) if x[field["feature"] + i - 1] == 1), default=0)
    is_missing = np.float32(v) == np.float32(field["fill"])
    if field["kind"] == "codes":
        return 16777213 if is_missing else round(v) % 16777213
    if field["part"]:
        moment = datetime(1970, 1, 1) + timedelta(days=float(v), seconds=0.5)
        v = moment.weekday() if field["part"] == "weekday" else getattr(moment, field["part"])
    return 511 if is_missing else int(field["ranks"][sum(edge <= v for edge in field["edges"])])


def binned(step, X):
    left_out = [feature for start, stop in step["left_out"] for feature in range(start, stop)]
    parts = [np.delete(apply(step["scaling"], X), left_out, axis=1)]
    terms = {name: array.tolist() for name, array in step["terms"].items()}
    codes = np.array([[code(field, x) for x in X] for field in step["fields"]], object)
    bitmap = np.unpackbits(step["bitmap"], bitorder="little")
    for t, n_bits in enumerate(terms["bits"]):
        keys = sum(
            terms["multipliers"][a] * ((codes[terms["fields"][a]] * terms["n_bins"][a] + terms["offsets"][a]) // 256)
            for a in range(terms["first_axes"][t], terms["first_axes"][t + 1])
        )
        own, bitmap = np.split(bitmap, [max(64, 2**n_bits)])
        parts.append(terms["values"][t] * ((keys % 2**32 >> 32 - n_bits)[:, None] == np.flatnonzero(own)))
    return np.hstack(parts)


def kernel_values(X, Z, name, gamma, degree, coef0, dtype):
    if name == "precomputed":
        return X[:, Z]
    differences = X[:, None] - Z
    return {
        "linear": X @ Z.T,
        "poly": (gamma * X @ Z.T + coef0) ** degree,
        "rbf": np.exp(-gamma * np.square(differences).sum(axis=2)),
        "laplacian": np.exp(-gamma * np.abs(differences).sum(axis=2)),
    }[name]


def votes_in_its_cell(step, x):
    projection, centres, firsts = (step["cells"][field] for field in ("projection", "centres", "first_children"))
    z = apply(projection, x) if projection else x
    node = 0
    while firsts[node] < firsts[node + 1]:
        node = firsts[node] + np.linalg.norm(centres[firsts[node] : firsts[node + 1]] - z, axis=1).argmin()
    cell = np.sum(np.diff(firsts)[:node] == 0)
    span = slice(step["n_support"][:cell].sum(), step["n_support"][: cell + 1].sum())
    of_cell = {name: step[name][cell] for name in ("n_support", "intercepts")}
    return votes(step | of_cell | {"vectors": step["vectors"][span], "dual_coef": step["dual_coef"][:, span]}, x)


def votes(step, X):
    K = kernel_values(X, step["support" if step["kernel"]["name"] == "precomputed" else "vectors"], **step["kernel"])
    coefficients, n_classes = step["dual_coef"], len(step["n_support"])
    if n_classes == 2:
        return K @ coefficients.T + step["intercepts"]
    owner = np.repeat(np.arange(n_classes), step["n_support"])
    won, sums = np.zeros((2, len(X), n_classes))
    for (i, j), intercept in zip(combinations(range(n_classes), 2), step["intercepts"], strict=True):
        value = intercept + K @ (coefficients[j - 1] * (owner == i) + coefficients[i] * (owner == j))
        won[np.arange(len(X)), np.where(value > 0, i, j)] += 1
        sums[:, i] += value
        sums[:, j] -= value
    return won + sums / (3 * (np.abs(sums) + 1))


def key(seed, *names):
    return int.from_bytes(blake2b("/".join(map(str, (seed, *names))).encode(), digest_size=8).digest(), "little")


def bits(key, p):
    z = (key + (p + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def sign(key, p):
    return 1 - 2 * (bits(key, p) >> 63)


def chi2(key, p, n):
    """The quantile, from the density summed on a fine grid of roots."""
    roots = np.linspace(0, n**0.5 + 12, 200_001)
    density = roots ** (n - 1) * np.exp(-(roots**2) / 2)
    below = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return np.interp(((bits(key, p) >> 12) + 0.5) / 2**52, below / below[-1], roots) ** 2


def normal(key, j, i, n):
    h = -(-n // 2)
    w = bits(bits(key, j), i % h)
    r, t = np.sqrt(-2 * np.log(((w >> 33) + 0.5) / 2**31)), 2 * np.pi * (w % 2**24) / 2**24
    return r * (np.cos(t) if i < h else np.sin(t))


def pick(key, j, i, values):
    return values[(bits(bits(key, j), i // 4) >> 16 * (i % 4)) % 2**16 * len(values) >> 16]


def hadamard(a, b):
    return (-1) ** (a & b).bit_count()


def table(n_rows, n_columns, entry):
    return np.array([[entry(i, j) for j in range(n_columns)] for i in range(n_rows)], float)


def power_of_two(*sizes):
    return 1 << (max(sizes) - 1).bit_length()


def group_edges(k, nonzeros):
    s = min(nonzeros, k)
    return [g * k // s for g in range(s + 1)]


def sparse_projection(seed, k, d, nonzeros):
    R, edges = np.zeros((k, d)), group_edges(k, nonzeros)
    for g, j in np.ndindex(len(edges) - 1, d):
        h = bits(key(seed, "sparse"), j) * (bits(key(seed, "sparse", "groups"), g) | 1) % 2**64
        slot = (h >> 32) * 2 * (edges[g + 1] - edges[g]) >> 32
        R[edges[g] + slot // 2, j] = (1 - 2 * (slot % 2)) / (len(edges) - 1) ** 0.5
    return R


def projection(kind, seed, k, d, nonzeros):
    if kind == "sparse":
        return sparse_projection(seed, k, d, nonzeros)
    if kind == "orthogonal":
        Q, T = np.linalg.qr(projection("gaussian", seed, k, d, None).T)
        return (Q * np.sign(T.diagonal())).T * (d / k) ** 0.5
    m, own, signs = power_of_two(d, k), key(seed, kind), key(seed, "hadamard signs")
    if m <= 8 * k:
        p = sorted(range(m), key=lambda number: bits(own, number))
    else:
        p = list(dict.fromkeys(bits(own, t) % m for t in range(10 * k)))

    def fjlt(i, j):
        values = [round(normal(key(seed, "fjlt values"), t, i, k) / 4 * 2**18) / 2**18 for t in range(16)]
        return sum(v * hadamard(bits(key(seed, "fjlt places"), t * k + i) % m, j) for t, v in enumerate(values))

    entries = {
        "gaussian": lambda i, j: normal(own, j, i, k),
        "achlioptas": lambda i, j: 3**0.5 * pick(own, j, i, [1, -1, 0, 0, 0, 0]),
        "rademacher": lambda i, j: pick(own, j, i, [1, -1]),
        "srht": lambda i, j: sign(signs, j) * hadamard(p[i], j),
        "fjlt": lambda i, j: sign(signs, j) * fjlt(i, j),
    }
    return table(k, d, entries[kind]) / k**0.5


def fastfood_frequency(seed, d, i):
    m = power_of_two(d, 16)
    b, H = i // m, table(m, m, hadamard)
    flipped = H[:, :d] * [sign(key(seed, "fastfood", "B"), b * d + j) for j in range(d)]
    order = sorted(range(m), key=lambda t: bits(key(seed, "fastfood", "Pi"), b * m + t))
    g = np.array([normal(key(seed, "fastfood", "G"), b, t, m) for t in range(m)])
    return (H[i % m] * g) @ flipped[order] * np.sqrt(chi2(key(seed, "fastfood", "S"), i, m) / (m * g @ g))


def frequencies(kind, seed, F, d, kernel, nonzeros):
    if kind == "fastfood":
        return np.array([fastfood_frequency(seed, d, i) for i in range(F)])
    if kind == "sparse":
        sizes = np.diff(group_edges(F, nonzeros))
        return sparse_projection(seed, F, d, nonzeros) * np.sqrt(len(sizes) * np.repeat(sizes, sizes))[:, None]

    def normals(*names):
        return table(F, d, lambda i, j: normal(key(seed, *names), j, i, F))

    if kernel == "laplacian":
        return normals("cauchy", 0) / np.maximum(np.abs(normals("cauchy", 1)), 1e-9)
    return normals("gaussian")


def features(kind, X, seed, width, n_features, kernel, gamma, degree, coef0, nu, nonzeros):
    Z = np.column_stack([gamma**0.5 * X, np.full(len(X), coef0**0.5)])
    if kind == "exact":
        terms = list(combinations_with_replacement(range(n_features + bool(coef0)), degree))
        weights = [factorial(degree) / prod(map(factorial, Counter(term).values())) for term in terms]
        return Z[:, terms].prod(axis=2) * np.sqrt(weights)
    if kind == "tensorsketch":
        parts = [Z @ sparse_projection(key(seed, kind, t), width, n_features + 1, 1).T for t in range(degree)]
        return np.fft.ifft(np.prod(np.fft.fft(parts), axis=0)).real
    F = -(-width // 2)
    phases = X @ frequencies(kind, seed, F, n_features, kernel, nonzeros).T
    phases *= gamma if kernel == "laplacian" else (2 * gamma) ** 0.5
    if kernel == "matern":
        phases *= [np.sqrt(2 * nu / chi2(key(seed, "matern"), i, 2 * nu)) for i in range(F)]
    pairs, last = phases[:, : width // 2], phases[:, width // 2 :]
    return np.hstack([np.cos(pairs), np.sin(pairs), np.cos(last) + np.sin(last)]) / F**0.5
