"""Write a release's samples: stores and models, the files that they came from, and what the models give.

Run it once for each release, on that release's code:  python -m tests.formats.write_samples tests/formats/vN
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import Pipeline, make_pipeline

from rpdask import (
    PCA,
    CompressiveFLD,
    KernelFLD,
    KMeans,
    LogisticRegression,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    fit_and_validate,
    ingest,
    open_dataset,
    save,
)

SEED = {"random_state": 5}
OUTPUTS = ("predict", "decision_function", "predict_proba", "transform")
PROJECTIONS = ("sparse", "gaussian", "achlioptas", "rademacher", "orthogonal", "fjlt", "srht")
FEATURES = {
    "fourier": ("rbf", "laplacian", "matern"),
    "fastfood": ("rbf", "matern"),
    "sparse": ("rbf", "matern"),
    "tensorsketch": ("poly",),
    "exact": ("poly",),
}
# By the store that each is fitted to.
MODELS = {
    "dense": {
        **{f"projection-{kind}": RandomProjection(4, kind=kind, **SEED) for kind in PROJECTIONS},
        **{
            f"features-{kind}-{kernel}": RandomFeatures(29, kind=kind, kernel=kernel, degree=2, coef0=1, **SEED)
            for kind, kernels in FEATURES.items()
            for kernel in kernels
        },
        **{f"scaler-{kind}": Scaler(kind) for kind in ("standard", "maxabs", "l2")},
        "fld": CompressiveFLD(),
        "fld-shrunk": CompressiveFLD(shrinkage=0.2, priors="balanced"),
        "fld-projected": CompressiveFLD(4, **SEED),
        "fld-averaged": CompressiveFLD(3, projection="gaussian", n_projections=3, **SEED),
        "fld-refined": CompressiveFLD(3, refine=4, **SEED),
        "fld-features": CompressiveFLD(projection=RandomFeatures(12), **SEED),
        "kfld-nystrom": KernelFLD(8, **SEED),
        "kfld-gram": KernelFLD(8, kernel="laplacian", compression="gram", **SEED),
        "kfld-full": KernelFLD(None, kernel="poly", degree=2, coef0=1, **SEED),
        "svm": SamplingSVC(class_weight={"x": 2}, **SEED),
        "svm-projected": SamplingSVC(n_components=4, projection="srht", **SEED),
        "svm-refined": SamplingSVC(n_components=3, refine=20, **SEED),
        "svm-features": SamplingSVC(projection=RandomFeatures(12), **SEED),
        **{f"svm-{kernel}": SamplingSVC(kernel=kernel, **SEED) for kernel in ("rbf", "poly", "laplacian")},
        "svm-rbf-projected": SamplingSVC(kernel="rbf", n_components=4, probability=True, **SEED),
        "logistic": LogisticRegression(**SEED),
        "logistic-pca": LogisticRegression(n_components=3, projection="pca", **SEED),
        "pca": PCA(3, **SEED),
        "k-means": KMeans(3, **SEED),
        "rejecting": LogisticRegression(**SEED),
        "pipeline": make_pipeline(Scaler(), RandomFeatures(16, **SEED), SamplingSVC(probability=True, **SEED)),
    },
    "float32": {
        "float32-fld": CompressiveFLD(4, **SEED),
        "float32-svm-rbf": SamplingSVC(kernel="rbf", **SEED),
        "float32-threshold": LogisticRegression(**SEED),
    },
    "gram": {
        "precomputed-svm": SamplingSVC(kernel="precomputed", **SEED),
        "precomputed-kfld": KernelFLD(8, kernel="precomputed", **SEED),
    },
    "sparse": {
        **{f"scaler-{kind}": Scaler(kind) for kind in ("tfidf", "lognorm")},
        "sparse-scaler": Scaler(),
        "sparse-fld": CompressiveFLD(8, **SEED),
        "sparse-svm-rbf": SamplingSVC(kernel="rbf", **SEED),
        "sparse-pipeline": make_pipeline(Scaler("tfidf"), SamplingSVC(probability=True, **SEED)),
    },
    "wide": {
        "wide-fld": CompressiveFLD(8, **SEED),
        "wide-svm": SamplingSVC(n_components=8, **SEED),
    },
    "table": {
        "table-fld": CompressiveFLD(8, shrinkage=0.1, **SEED),
        "table-pipeline": make_pipeline(Scaler("maxabs"), SamplingSVC(probability=True, **SEED)),
    },
    "projected": {"projected-svm": SamplingSVC(**SEED)},
    "halves": {"halves-logistic": make_pipeline(Scaler("log"), LogisticRegression(**SEED))},
    "text": {"text-tags": make_pipeline(Scaler("tfidf"), LogisticRegression(**SEED))},
}
DECISIONS = {"rejecting": {"reject": 0.2}, "float32-threshold": {"threshold": "f1"}, "text-tags": {"threshold": "f1"}}
# For each store: its files' suffix, and how they are read. The file "first" is in it, and "second" is not.
STORES = {
    "dense": (".parquet", {"label": "kind"}),
    "float32": (".npz", {}),
    "gram": (".npz", {}),
    "sparse": (".svm", {}),
    "wide": (".svm", {}),
    "table": (".csv", {"label": "kind", "id": "name", "keep": ["site", "batch/no"], "drop": "remark"}),
    "halves": (".npz", {"compression": "zstd"}),
    "text": (
        ".jsonl",
        {"label": "tags", "multilabel": True, "weight": "weight", "text": "body", "ngrams": 2, "hash_bits": 10},
    ),
}


def table(rng, y, part):
    """Gaps, dates, truth values, indicators, a hashed column, and rows without a label."""
    n_rows = len(y)
    frame = pd.DataFrame(
        {
            "name": [f"{part}-{number}" for number in range(n_rows)],
            "size": np.where(rng.random(n_rows) < 0.2, np.nan, (y + rng.normal(size=n_rows)).round(2)),
            "day": np.datetime64("2024-01-01") + rng.integers(0, 30, n_rows),
            "member": rng.random(n_rows) < 0.3 + 0.2 * y,
            "colour": np.array(["red", "grün", "blue", ""])[(y + rng.integers(0, 2, n_rows)) % 4],
            "device": [f"d{number}" for number in rng.integers(0, 1500, n_rows)],
            "site": rng.choice(["north", "south"], n_rows),
            "batch/no": rng.integers(1, 4, n_rows),
            "remark": "none",
            "kind": np.array(["x", "ü", "z"])[y],
        }
    )
    frame.loc[::50, "kind"] = ""
    return frame


def messages(y):
    """Raw text in two scripts, with tags and weights."""
    bodies = np.array(["Where is my parcel?", "我被收了两次费 twice", "Charged twice, and the parcel is late"])[y]
    tags = [[["delivery"], ["billing"], ["billing", "delivery"]][own] for own in y]
    numbers = np.arange(len(y))
    return pd.DataFrame(
        {"body": [f"{body} {row % 7}" for row, body in enumerate(bodies)], "tags": tags, "weight": 1 + numbers % 4}
    )


def write_files(rng):
    centres, rates, first_rows = rng.normal(size=(3, 6)), rng.random((3, 40)) ** 4, None
    for part, n_rows in ("first", 48), ("second", 24):
        y = np.arange(n_rows) % 3
        X = (centres[y] + rng.normal(size=(n_rows, 6))).round(3)
        first_rows = X if first_rows is None else first_rows
        frame = pd.DataFrame(X, columns=list("abcdef")).assign(kind=np.array(["x", "ü", "z"])[y])
        frame.to_parquet(f"dense-{part}.parquet", index=False)
        np.savez(f"float32-{part}.npz", X=X.astype(np.float32), y=y == 1)
        np.savez(f"halves-{part}.npz", X=X.astype(np.float16), y=y)
        messages(y).to_json(f"text-{part}.jsonl", orient="records", lines=True)
        np.savez(f"gram-{part}.npz", X=X @ first_rows.T, y=y)
        counts = sp.csr_matrix(rng.poisson(3 * rates[y]))
        dump_svmlight_file(counts, y, f"sparse-{part}.svm", zero_based=False)
        spread = sp.csr_matrix((counts.data, counts.indices * 2**24, counts.indptr), (n_rows, 2**30))
        dump_svmlight_file(spread, y == 1, f"wide-{part}.svm", zero_based=False)
        table(rng, np.arange(400 if part == "first" else 24) % 3, part).to_csv(f"table-{part}.csv", index=False)


def write_stores():
    from rpdask.cli.app import app

    for name, (suffix, options) in STORES.items():
        ingest(f"{name}-first{suffix}", f"{name}.zarr", **options)
        ingest(f"{name}-second{suffix}", f"{name}-second.zarr", **options)
    for part in "", "-second":
        app(["project", f"dense{part}.zarr", f"projected{part}.zarr", "--k", "4"], standalone_mode=False)
    ingest("dense-first.parquet", "memory://samples/objects.zarr", label="kind")
    save(CompressiveFLD().fit(open_dataset("dense.zarr")), "memory://samples/objects.model")
    fsspec.filesystem("memory").get("/samples/", ".", recursive=True)


def outputs_of(model, data):
    """As lists, by the method that gave them."""
    found = {name: getattr(model, name)(data) for name in OUTPUTS if hasattr(model, name)}
    found = {name: getattr(rows, "X", rows).compute() for name, rows in found.items()}
    return {name: (rows.todense() if hasattr(rows, "todense") else rows).tolist() for name, rows in found.items()}


def write_models():
    expected = {}
    for store, models in MODELS.items():
        for name, model in models.items():
            if name in DECISIONS:
                fit_and_validate(model, open_dataset(f"{store}.zarr"), folds=2, **DECISIONS[name])
            else:
                model.fit(open_dataset(f"{store}.zarr"))
            save(model, f"{name}.model")
            expected[name] = {"store": store, "outputs": outputs_of(model, open_dataset(f"{store}-second.zarr"))}
    Path("expected.json").write_text(json.dumps(expected))


def python_models():
    """What only Python makes: odd Pipelines, models of a frame, and settings that are not plain values."""
    inner = make_pipeline(Scaler(), RandomProjection(5, **SEED))
    models = {
        "nested": Pipeline([("inner", inner), ("skipped", "passthrough"), ("svm", SamplingSVC(**SEED))]),
        "discriminant-first": make_pipeline(CompressiveFLD(4, **SEED), SamplingSVC(kernel="rbf", **SEED)),
        "frames": make_pipeline(Scaler(), KernelFLD(8, **SEED)).set_output(transform="pandas"),
        "odd-settings": SamplingSVC(max_time=np.inf, class_weight={0: 2}, random_state=np.random.RandomState(0)),
    }
    return models


def frame_and_labels():
    y = np.arange(48) % 3
    return pd.DataFrame(np.cos(np.arange(48 * 6).reshape(48, 6) ** 2) + y[:, None], columns=list("abcdef")), y


def write_python_models():
    X, y = frame_and_labels()
    for name, model in python_models().items():
        model.fit(X, y)
        if name == "odd-settings":
            model.threshold_, model._purpose, model.scaler = 0.3, "nightly", Scaler("maxabs").fit(X)
        save(model, name)
        np.save(f"{name}.npy", model.decision_function(X))


JOB = """
[[step]]
command = "ingest"
sources = ["night-${night}.zarr"]
store = "nights.zarr"
append = true

[[step]]
command = "fit"
data = "nights.zarr"
model = "nights.model"
method = "fld"

[[step]]
command = "predict"
model = "nights.model"
data = "dense-second.parquet"
out = "nights.csv"
"""


def shop_rows(night):
    """The second night brings a new category."""
    shops = ["north", "south"] if night == 1 else ["east", "north"]
    numbers = np.arange(40) + 40 * night
    return pd.DataFrame({"shop": np.resize(shops, 40), "spent": numbers / 4, "kind": numbers % 3})


def write_grown():
    """Stores that took appends, on a disk and in the layout of object stores; and a job with its records."""
    from rpdask.cli.jobs.runner import run_job

    write_files(np.random.default_rng(0))
    for name in "dense", "sparse", "text":
        suffix, options = STORES[name]
        for part in "first", "second":
            ingest(f"{name}-{part}{suffix}", f"{name}.zarr", append=True, **options)
    for night in 1, 2:
        shop_rows(night).to_csv(f"shops-{night}.csv", index=False)
        for root in ".", "memory://grown/objects":
            ingest(f"shops-{night}.csv", f"{root}/shops.zarr", label="kind", append=True)
    fsspec.filesystem("memory").get("/grown/", ".", recursive=True)
    Path("job.toml").write_text(JOB)
    for night, part in enumerate(["first", "second"], 1):
        ingest(f"dense-{part}.parquet", f"night-{night}.zarr", label="kind")
        run_job("job.toml", False, False, [f"night={night}"])
    _anonymise_records()


def _anonymise_records():
    """They name this folder and this host."""
    for file in Path("job.runs").iterdir():
        record = json.loads(file.read_text().replace(str(Path.cwd()), "FOLDER"))
        file.write_text(json.dumps(record | {"host": "host"}))


def write_samples():
    write_files(np.random.default_rng(0))
    write_stores()
    write_models()


def pack(write, archive):
    with TemporaryDirectory() as folder:
        with chdir(folder):
            write()
        shutil.make_archive(str(archive), "xztar", folder, owner="root", group="root")


if __name__ == "__main__":
    pack(write_samples, Path(sys.argv[1], "samples"))
    pack(write_python_models, Path(sys.argv[1], "python"))
    pack(write_grown, Path(sys.argv[1], "grown"))
