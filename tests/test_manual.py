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

import rpdask as package
from rpdask import ingest
from tests.samples import blobs
from workflows.site import commands_page

ROOT = Path(__file__).parents[1]
SLOW = "clusters.md", "automatic.md", "maps.md", "choosing.md", "validating.md"
GUIDES = "clicks.md", "cells.md", "tags.md"
PAGES = {
    page.name: re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text(), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", PAGES)
def test_an_example_comes_before_the_first_heading(page):
    text = (ROOT / page if page == "README.md" else ROOT / "docs" / page).read_text()
    assert re.search(r"```(python|sh)\n", text.partition("\n## ")[0])


def test_the_reference_has_every_public_name():
    listed = [line for page in ROOT.glob("docs/api/*.md") for line in page.read_text().splitlines()]
    assert [name for name in package.__all__ if f"::: rpdask.{name}" not in listed] == []


def test_the_page_of_commands_has_every_flag():
    page = commands_page()
    pinned = (ROOT / "tests" / "public_surface.txt").read_text()
    for command, flag in re.findall(r"^rpdask (\w+) (--[\w-]+)=", pinned, re.MULTILINE):
        section = page.partition(f"\n## {command}\n")[2].partition("\n## ")[0]
        assert f"`{flag}`" in section + page.partition("\n## Shared flags\n")[2]


@pytest.mark.parametrize("page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PAGES])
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
    names = {"__name__": "__main__"}
    exec(PAGES["tutorial.md"][0][1], {})  # other pages use its files
    for file in Path().glob("t*.csv"):  # ten classes would take many times as long
        pd.read_csv(file).query("target < 3").to_csv(file, index=False)
    capsys.readouterr()
    for language, text in PAGES[page]:
        if language == "toml":
            Path("job.toml").write_text(text)
        elif language == "python":
            exec(text, names)
            assert capsys.readouterr().out or "print" not in text
        for line in re.findall(r"^rpdask (?!demo)(.*)", text, re.MULTILINE) if language == "sh" else ():
            assert rpdask(" ".join(shlex.split(line, comments=True)))
