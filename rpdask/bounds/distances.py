"""How many dimensions keep distances, margins and kernels.

``eps`` is the share by which a squared length may change, and ``delta`` a probability of failure. Upper bounds
are for a Gaussian matrix, and hold for Achlioptas' and the orthogonal one too. Their constants are those of the
Chernoff bounds on a chi-squared variable.
"""

from bisect import bisect_left
from math import ceil, comb, exp, inf, isqrt, log

from rpdask.errors import InputError, check_choice, check_count, check_positive


def shrink_probability(k: int, eps: float) -> float:
    """Bound the chance that a projection multiplies a squared length by less than ``1 - eps``."""
    return exp(-check_count("k", k) * check_positive("eps", eps, below=1) ** 2 / 4)


def growth_probability(k: int, eps: float) -> float:
    """Bound the chance that a projection multiplies a squared length by more than ``1 + eps``."""
    return exp(-check_count("k", k) * _rate(eps))


def _rate(eps: float) -> float:
    return check_positive("eps", eps, below=1) ** 2 / 4 - eps**3 / 6


def _log_inverse(delta: float) -> float:
    if not 0 < delta <= 1:
        raise InputError(f"delta must be a probability above 0; got {delta!r}.")
    return -log(delta)


def jl_failure_probability(k: int, eps: float) -> float:
    """The distributional lemma: the most that one fixed squared length can fail to stay within ``1 +- eps``.

    It is ``exp(-k eps^2 / 4) + exp(-k (eps^2 / 4 - eps^3 / 6))``. A result of 1 says nothing.
    """
    return min(1.0, shrink_probability(k, eps) + growth_probability(k, eps))


def jl_dimension(n_points: int, eps: float, delta: float = 1.0) -> int:
    """Return a k that keeps all squared distances among any ``n_points`` within ``1 +- eps``.

    It is ``log(n^2 / delta) / (eps^2 / 4 - eps^3 / 6)``, and fails with probability below ``delta``. The default
    is the classical lemma, which promises only that a good matrix exists.

    >>> jl_dimension(1_000_000, 0.1)
    11842
    """
    return max(1, ceil((2 * log(check_count("n_points", n_points)) + _log_inverse(delta)) / _rate(eps)))


def jl_distortion(n_points: int, k: int, delta: float = 1.0) -> float:
    """Invert `jl_dimension`: return the ``eps`` that k guarantees, or infinity if it guarantees none below 1."""
    from scipy.optimize import brentq

    needed = (2 * log(check_count("n_points", n_points)) + _log_inverse(delta)) / check_count("k", k)
    return inf if needed >= 1 / 12 else float(brentq(lambda eps: eps**2 / 4 - eps**3 / 6 - needed, 0, 1))


def jl_lower_bound(n_points: int, eps: float) -> int:
    """Alon's bound: no map of any kind keeps the origin and ``n_points - 1`` unit axes in fewer dimensions.

    It is certain, and of order ``log(n) / (eps^2 log(1 / eps))``. The images have cosines of at most
    ``c = 2 eps / (1 - eps)``, so the t-th entrywise power of their Gram matrix has rank at least
    ``m / (1 + (m - 1) c^(2 t))`` for m axes, and at most ``comb(k + t - 1, t)``. From ``eps = 1/3`` it says nothing.
    """
    m = check_count("n_points", n_points, 2) - 1
    cosine = 2 * check_positive("eps", eps, below=1) / (1 - eps)

    def possible(k: int) -> bool:
        return all(comb(k + t - 1, t) >= m / (1 + (m - 1) * min(cosine, 1) ** (2 * t)) for t in range(1, 64))

    return 1 + bisect_left(range(1, min(m, 2**62) + 1), True, key=possible)


def distributional_lower_bound(eps: float, delta: float) -> int:
    """Return a k below which no random linear map keeps every fixed squared length with failure rate ``delta``.

    It is certain, for wide enough inputs. Such a map would embed any ``sqrt(2 / delta)`` points, so
    `jl_lower_bound` applies. The sharp order, ``log(1 / delta) / eps^2``, is larger by ``log(1 / eps)``.
    """
    return jl_lower_bound(max(2, isqrt(int(2 * exp(_log_inverse(delta))))), eps)


def kane_nelson_sparsity(eps: float, delta: float) -> int:
    """Return the entries a column with which a sparse matrix keeps any squared length as a Gaussian one does.

    It is ``log(1 / delta) / eps``. Kane and Nelson prove this order; the constant 1 rests on simulation with
    their hardest inputs, a few equal entries, and is no theorem. Flatter rows need far fewer.
    """
    return max(1, ceil(_log_inverse(delta) / check_positive("eps", eps, below=1)))


def margin_dimension(n_points: int, margin: float, radius: float, eps: float, delta: float = 0.05) -> int:
    """Return a k at which classes with this ``margin`` keep ``1 - eps`` of it, but for a chance of ``delta``.

    The margin is the distance from the hyperplane to the nearest point, ``1 / |w|`` for an SVM. The slides' margin,
    ``2 / |w|``, is the whole gap between the classes: pass half of it.

    The points lie within ``radius`` of some centre. It suffices to keep the ``2 n + 1`` squared lengths of w and
    ``w +- x / radius`` within ``2 eps margin / (3 radius)``, so k grows as ``(radius / margin)^2``.
    """
    ratio = min(1.0, check_positive("margin", margin) / check_positive("radius", radius))
    events = log(4 * check_count("n_points", n_points) + 2) + _log_inverse(delta)
    return ceil(events / _rate(2 * check_positive("eps", eps, below=1) * ratio / 3))


def random_features_dimension(n_points: int, error: float, delta: float = 0.05) -> int:
    """Return how many Fourier features give the kernel of all pairs of points within ``error``, but for ``delta``.

    It is ``4 log(n (n - 1) / delta) / error^2``, from Hoeffding's inequality for a mean of independent cosines,
    each of which takes two features. It holds for any shift-invariant kernel with ``k(x, x) = 1``.
    """
    events = log(check_count("n_points", n_points, 2) * (n_points - 1)) + _log_inverse(delta)
    return 2 * ceil(2 * events / check_positive("error", error) ** 2)


def uniform_features_dimension(d: int, diameter: float, gamma: float, error: float, delta: float = 0.05) -> int:
    """Return how many Fourier features give the RBF kernel within ``error`` throughout a set of this ``diameter``.

    It is Rahimi and Recht's first claim, so the points need not be known or finite in number. With ``s^2 = 2 gamma d``
    it asks for ``4 (d + 2) log(256 (s diameter / error)^2 / delta) / error^2`` frequencies of two features each. It is
    very cautious: for known points, see `random_features_dimension`.
    """
    scale = 2 * check_positive("gamma", gamma) * check_count("d", d) * check_positive("diameter", diameter) ** 2
    events = log(256 * max(1.0, scale / check_positive("error", error) ** 2)) + _log_inverse(delta)
    return 2 * ceil(4 * (d + 2) * events / error**2)


def hadamard_dimension(n_points: int, d: int, eps: float, delta: float = 0.05, kind: str = "srht") -> int:
    """Return a k at which "srht" or "fjlt" keeps all squared distances within ``1 +- eps``, but for ``delta``.

    Let there be m pairs, and let D be d padded to a power of two. After the signs and the transform, no squared entry
    is above ``L = 2 log(4 m D / delta)`` times their mean (Hoeffding). Bernstein's inequality then asks for
    ``c L log(4 m / delta) / eps^2``, with ``c = 2 + 2 eps / 3`` for "srht" and ``6 + 4 eps`` for "fjlt". "srht" is
    exact at D, so it never needs more. The factor L is for the worst case: most data needs only `jl_dimension`.
    """
    check_choice("kind", kind, ["srht", "fjlt"])
    padded = 1 << (check_count("d", d) - 1).bit_length()
    eps = check_positive("eps", eps, below=1)
    events = log(4 * comb(check_count("n_points", n_points, 2), 2)) + _log_inverse(delta)
    needed = 2 * (events + log(padded)) * events / eps**2
    return min(padded, ceil((2 + 2 * eps / 3) * needed)) if kind == "srht" else ceil((6 + 4 * eps) * needed)
