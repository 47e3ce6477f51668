"""A script that fits a peer to a table with the columns "text" and "label", saves it, and prints JSON."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

Predict = Callable[[pd.Series], list[str]]


def _encoded(table: pd.DataFrame) -> tuple[Any, Any, Any, list[list[int]]]:
    """Return the vectoriser, tf-idf of the words, the labels' names, and each row's numbers among those."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(sublinear_tf=True, dtype=np.float32)
    labels = table["label"].str.split(",")
    names = sorted(set(labels.explode()))
    numbers = {name: number for number, name in enumerate(names)}
    X = words.fit_transform(table["text"])
    X.sort_indices()
    return words, X, names, [sorted(numbers[name] for name in row) for row in labels]


def napkinxc(table: pd.DataFrame, model: Path) -> Predict:
    from napkinxc.models import PLT

    words, X, names, Y = _encoded(table)
    tree = PLT(str(model))
    tree.fit(X, Y)
    return lambda texts: [names[best] for (best,) in tree.predict(words.transform(texts), top_k=1)]


def omikuji(table: pd.DataFrame, model: Path) -> Predict:
    import omikuji

    words, X, names, Y = _encoded(table)
    file = model.with_suffix(".txt")
    with file.open("w") as lines:
        print(*X.shape, len(names), file=lines)
        for labels, start, stop in zip(Y, X.indptr[:-1], X.indptr[1:], strict=True):
            entries = map("{}:{:.4g}".format, X.indices[start:stop].tolist(), X.data[start:stop].tolist())
            print(",".join(map(str, labels)), *entries, file=lines)
    trees = omikuji.Model.train_on_data(str(file))
    trees.save(str(model))

    def best(row: Any) -> str:
        return names[trees.predict(list(zip(row.indices, row.data, strict=True)), top_k=1)[0][0]]

    return lambda texts: list(map(best, words.transform(texts).sorted_indices()))


def fasttext(table: pd.DataFrame, model: Path) -> Predict:
    import fasttext
    from joblib import cpu_count

    def on_one_line(texts: pd.Series) -> pd.Series:
        return texts.str.replace(r"\s+", " ", regex=True)

    file = model.with_suffix(".txt")
    file.write_text("\n".join("__label__" + table["label"] + " " + on_one_line(table["text"])))
    settings = {"dim": 16, "minn": 2, "maxn": 4, "bucket": 200_000, "epoch": 5, "lr": 0.5, "minCount": 5}
    network = fasttext.train_supervised(str(file), thread=cpu_count(), verbose=0, **settings)
    model.mkdir()
    network.save_model(str(model / "model.bin"))
    return lambda texts: [best.removeprefix("__label__") for (best,) in network.predict(list(on_one_line(texts)))[0]]


def main(peer: str, train: str, test: str, model: str) -> None:
    predict = {"napkinxc": napkinxc, "omikuji": omikuji, "fasttext": fasttext}[peer](
        pd.read_parquet(train), Path(model)
    )
    started = perf_counter()
    new = pd.read_parquet(test)
    hits = [best in labels.split(",") for best, labels in zip(predict(new["text"]), new["label"], strict=True)]
    size = sum(file.stat().st_size for file in Path(model).rglob("*") if file.is_file())
    print(json.dumps({"precision": np.mean(hits), "model_bytes": size, "seconds_to_score": perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
