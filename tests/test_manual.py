"""The manual's examples run, in the order of their page."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from xopen import xopen

from rpdask import ingest
from tests.samples import blobs

ROOT = Path(__file__).parents[1]
GUIDES = "clicks.md", "cells.md", "tags.md"
PAGES = {
    page.name: re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text(), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, examples in PAGES.items() if examples])
def test_examples_run_and_print_something(page, rpdask, capsys, request):
    X, y = blobs(100, 20)
    np.savez("train.npz", X=X, y=y)
    for name in "train", "test":
        with xopen(f"{name}.svm.gz", "wb") as file:
            dump_svmlight_file(np.rint(np.abs(X)), y, file)
    news = pd.DataFrame({"topic": y, "title": [f"On {own}" for own in y], "body": "Some words. " * 3})
    news.to_json("news.jsonl", orient="records", lines=True)
    clicks = pd.DataFrame({"y": y, "x": X[:, 0], "day": np.arange(100) // 10, "country": ["DE", "FR", "IT", "FR"] * 25})
    ingest(clicks, "clicks.zarr", label="y", keep=["day", "country"])
    if page in GUIDES:
        shutil.copytree(request.getfixturevalue("examples"), ".", dirs_exist_ok=True)
    names = {"__name__": "manual"}
    for language, text in PAGES[page]:
        if language == "toml":
            Path("job.toml").write_text(text)
        elif language == "python":
            exec(text, names)
            assert capsys.readouterr().out or "print" not in text
        for line in re.findall(r"^rpdask (?!demo)(.*)", text, re.MULTILINE) if language == "sh" else ():
            assert rpdask(" ".join(shlex.split(line, comments=True)))
