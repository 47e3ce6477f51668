"""A script that fits a peer to a CSV file with the column "label", as its user would write it. It prints JSON."""

import json
import sys
from contextlib import suppress
from time import perf_counter
from typing import Any

import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

_ROWS_PER_CODE = 3  # at least, for whole numbers to count as categories
_DATES = "Date", "click_time", "transaction_timestamp"


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    for name in table.select_dtypes(exclude="number"):
        if name in _DATES:
            table[name] = pd.to_datetime(table[name]).astype("int64")
        with suppress(ValueError):
            table[name] = pd.to_numeric(table[name].replace(" ", None))
    return table


def _fitted(peer: str, X: pd.DataFrame, y: Any) -> Any:
    if peer == "ebm":
        from interpret.glassbox import ExplainableBoostingClassifier

        return ExplainableBoostingClassifier(n_jobs=-1).fit(X, y)
    import lightgbm

    if peer == "default":
        return lightgbm.LGBMClassifier(verbose=-1).fit(X, y)
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0, stratify=y)
    model = lightgbm.LGBMClassifier(n_estimators=3000, learning_rate=0.05, verbose=-1)
    return model.fit(X, y, eval_set=[(X_held, y_held)], callbacks=[lightgbm.early_stopping(50, verbose=False)])


def main(peer: str, train: str, test: str) -> None:
    """``peer`` is "ebm"; or LightGBM by "default", stopping "early", or that with whole numbers as "codes"."""
    X = _typed(pd.read_csv(train))
    y = X.pop("label")
    categories = list(X.select_dtypes(exclude="number"))
    if peer == "codes":
        categories += [name for name in X.select_dtypes("integer") if _ROWS_PER_CODE * X[name].nunique() < len(X)]
    X = X.astype(dict.fromkeys(categories, "category"))
    model = _fitted(peer, X, y)
    started = perf_counter()
    new = _typed(pd.read_csv(test))
    chances = model.predict_proba(new[X.columns].astype({name: X[name].dtype for name in categories}))
    loss = log_loss(new["label"], chances, labels=model.classes_)
    print(json.dumps({"log_loss": loss, "seconds_to_score": perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
