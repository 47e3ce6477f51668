"""Made-up tables whose true log odds are known."""

import numpy as np
import pandas as pd
from scipy.special import expit


def orders(n_rows, seed=0):
    """Return a table, its labels and their true probabilities.

    The odds have a bend, a cross, codes, gaps, a weekday and many-valued text. The column ``noise`` has no part.
    """
    rng = np.random.default_rng(seed)
    of_shops, of_users = np.random.default_rng(99).normal(size=(2, 400))
    shop = rng.integers(60, size=n_rows)
    user = rng.integers(400, size=n_rows)
    size, first, second, noise, age = rng.normal(size=(5, n_rows))
    lacks_age = rng.random(n_rows) < 0.2
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700 * 24, size=n_rows), "h")
    table = pd.DataFrame(
        {
            "size": 1000 + 50 * size,
            "first": first,
            "second": second,
            "shop": 7000 + shop,
            "age": np.where(lacks_age, np.nan, 40 + 10 * age),
            "when": moments,
            "user": [f"user {number}" for number in user],
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "noise": noise,
        }
    )
    log_odds = np.abs(size) * 1.5 + 2 * np.sign(first * second) + of_shops[shop] + 0.7 * of_users[user] - 1.9
    chances = expit(log_odds + 1.5 * lacks_age + 1.5 * (moments.weekday == 6))
    return table, (rng.random(n_rows) < chances).astype(int), chances
