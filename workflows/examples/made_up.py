"""Small data sets for the examples. None of it is real."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

_KEPT_NEGATIVES = 5  # one in so many
_CELL_TYPES = np.array(["B cell", "T cell", "NK cell", "monocyte", "dendritic cell", "platelet", "tumour"])
_TOPICS = {
    "billing": "invoice charged refund payment price",
    "delivery": "parcel late courier address tracking",
    "login": "password locked account reset code",
    "urgent": "immediately today deadline emergency now",
}
_OTHER_WORDS = "hello please my the is was not with about can you help thanks again order why it has"


def write_clicks(folder: Path, day: str, labelled: bool = True, n_rows: int = 20_000) -> None:
    """A day's events. Few are clicks, so the others are sampled and get a weight."""
    rng, appeal = np.random.default_rng(list(day.encode())), np.random.default_rng(0).normal(size=(2, 400))
    campaign, site, visits = rng.integers(12, size=n_rows), rng.zipf(1.3, n_rows) % 400, rng.geometric(0.2, n_rows)
    events = pd.DataFrame({"event": [f"{day}/{row}" for row in range(n_rows)], "user": rng.integers(9999, size=n_rows)})
    events = events.assign(campaign=[f"c{own}" for own in campaign], site=[f"s{own}" for own in site], visits=visits)
    if labelled:
        clicked = rng.random(n_rows) < expit(appeal[0, campaign] + appeal[1, site] + np.log(visits) / 2 - 4.5)
        events = events.assign(clicked=1 * clicked, weight=np.where(clicked, 1, _KEPT_NEGATIVES))
        events = events[clicked | (rng.integers(_KEPT_NEGATIVES, size=n_rows) == 0)]
    (place := folder / ("events" if labelled else "incoming") / f"day={day}").mkdir(parents=True)
    events.to_parquet(place / "part.0.parquet", index=False)


def write_cells(folder: Path, n_genes: int = 600) -> None:
    """Counts from six donors, and a query from a seventh. That has a new type, and its genes differ a little."""
    rng = np.random.default_rng(0)
    markers = rng.random((len(_CELL_TYPES), n_genes)) < 0.06
    profiles = rng.gamma(0.6, 1, n_genes) * np.where(markers, 6, 1)

    def cells(n_cells: int, donors: range, n_types: int) -> anndata.AnnData:
        kind, donor = rng.integers(n_types, size=n_cells), rng.choice(donors, n_cells)
        means = profiles[kind] * rng.lognormal(0, 0.2, (donors.stop, n_genes))[donor]
        counts = rng.poisson(means * rng.lognormal(0, 0.3, (n_cells, 1)))
        obs = pd.DataFrame({"cell_type": _CELL_TYPES[kind], "donor": [f"D{own}" for own in donor]})
        var = pd.DataFrame(index=[f"GENE{own}" for own in range(n_genes)])
        return anndata.AnnData(sp.csr_matrix(counts, dtype=np.float32), obs.rename(index="cell {}".format), var)

    cells(3000, range(6), len(_CELL_TYPES) - 1).write_h5ad(folder / "reference.h5ad")
    cells(700, range(6, 7), len(_CELL_TYPES))[:, rng.permutation(n_genes)[10:]].copy().write_h5ad(folder / "query.h5ad")


def write_tickets(folder: Path) -> None:
    """Messages to a help desk, with any number of tags."""
    rng = np.random.default_rng(0)

    def ticket() -> dict[str, object]:
        tags = [tag for tag in _TOPICS if rng.random() < 0.3]
        telling = [
            word for tag, words in _TOPICS.items() for word in words.split() if rng.random() < 0.01 + (tag in tags) / 2
        ]
        return {"body": " ".join(rng.permutation([*telling, *rng.choice(_OTHER_WORDS.split(), 9)])), "tags": tags}

    for name, count in ("tickets", 2000), ("test_tickets", 500):
        pd.DataFrame(ticket() for _ in range(count)).to_json(folder / f"{name}.jsonl", orient="records", lines=True)
