import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from playwright.sync_api import sync_playwright
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from rpdask import CompressiveFLD, InputError, KernelFLD, RandomFeatures, SamplingSVC, Scaler, evaluate, write_report
from rpdask.reports.figures import fisher_plane
from rpdask.reports.page import check_extras

AWKWARD = [
    "<script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "$x$",
    r"$\nonsense{$",
    "{{7*7}}",
    "_a",
    "猫",
    "long" * 200,
]
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


def rows(n_classes, each=20, spread=2.0):
    random, y = np.random.default_rng(0), np.arange(n_classes * each) % n_classes
    return spread * random.normal(size=(n_classes, 8))[y] + random.normal(size=(len(y), 8)), y


@pytest.fixture
def report(tmp_path):
    def write(model, X, y):
        write_report(model, evaluate(model, X, y), tmp_path / "report.html", overwrite=True)
        return " ".join((tmp_path / "report.html").read_text(encoding="utf-8").split())

    return write


@pytest.mark.parametrize(
    ("model", "n_classes", "n_images", "has_features"),
    [
        (CompressiveFLD(4, random_state=0), 2, 2, True),
        (make_pipeline(Scaler(), SamplingSVC(random_state=0)), 3, 3, True),
        (SamplingSVC(kernel="rbf", random_state=0), 4, 3, False),
        (KernelFLD(random_state=0), 3, 2, False),
        (make_pipeline(RandomFeatures(random_state=0), CompressiveFLD(16, random_state=0)), 2, 2, False),
    ],
)
def test_each_kind_of_model_gets_its_sections(report, model, n_classes, n_images, has_features):
    X, y = rows(n_classes)
    page = report(model.fit(X, y), X, y)
    assert len(re.findall(r'<img src="data:image/png;base64,[^"]+" alt="[^"]+"', page)) == n_images
    assert ('id="features"' in page) == has_features
    assert ("Histograms" in page) == (n_classes == 2)
    assert f"<dt>accuracy</dt><dd>{model.score(X, y):.4f}</dd>" in page
    assert "did not converge" not in page


@pytest.mark.parametrize("n_classes", [2, 4])
def test_unseen_and_missing_classes_are_marked(report, n_classes):
    X, y = rows(n_classes + 1)
    model = CompressiveFLD().fit(X[y < n_classes], y[y < n_classes])
    page = report(model, X[y > 0], y[y > 0])
    assert "0</bdi> <small>not in the data" in page
    assert f"{n_classes}</bdi> <small>unknown to the model" in page
    for only in y == 0, y == n_classes, slice(1):
        page = report(model, X[only], y[only])
        assert "<dt>ROC AUC</dt>" not in page
        assert "A curve needs" in page


@pytest.mark.slow
def test_a_fit_that_stopped_early_says_so(report):
    X, y = rows(2, 200, 0.2)
    with pytest.warns(ConvergenceWarning):
        model = SamplingSVC(max_rounds=1, working_set_size=8, random_state=0).fit(X, y)
    assert "<b>The solver did not converge.</b>" in report(model, X, y)
    model.history_[0]["duality_gap"] = 0.0
    assert "violators in each round" in report(model, X, y)
    model.history_ = []
    assert "violators in each round" not in report(model, X, y)


def test_thousands_of_classes_make_a_small_page(tmp_path):
    X, y = rows(4200, 2)
    model = CompressiveFLD().fit(X, y)
    evaluation = evaluate(model, X[:600], y[:600])
    assert sp.issparse(evaluation.confusion_matrix)
    path = tmp_path / "report.html"
    write_report(model, evaluation, path)
    assert path.stat().st_size < 2e6
    assert ">4199</bdi>" in path.read_text(encoding="utf-8")


def test_the_commonest_confusion_comes_first(tmp_path):
    X, y = rows(20)
    model, matrix = CompressiveFLD().fit(X, y), 20 * np.eye(20, dtype=int)
    matrix[2, 3], matrix[11, 7] = 1, 5
    path = tmp_path / "report.html"
    write_report(model, replace(evaluate(model, X, y), confusion_matrix=matrix), path)
    table = path.read_text(encoding="utf-8").partition('id="confusions"')[2].partition("</table>")[0]
    assert re.findall(r">([\d.%]+)<", table) == ["11", "7", "5", "20.0%", "2", "3", "1", "4.8%"]


def test_the_plane_is_fishers():
    X, y = rows(5, 60)
    lda = LinearDiscriminantAnalysis().fit(X, y)
    for ours, theirs in zip(fisher_plane(lda.decision_function(X), y).T, lda.transform(X).T, strict=False):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) == pytest.approx(1)
    assert not fisher_plane(np.ones((6, 3)), y[:6]).any()
    assert not fisher_plane(X[:, :1] * [1, 2, 3], y)[:, 1].any()


def test_what_cannot_be_written_is_refused(tmp_path, monkeypatch):
    X, y = rows(3)
    model, path = CompressiveFLD().fit(X, y), tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        write_report(model, evaluate(model, X, y), path)
    with pytest.raises(InputError, match="not of this model"):
        write_report(CompressiveFLD().fit(X, y + 1), evaluate(model, X, y), path, overwrite=True)
    with pytest.raises(InputError, match="needs the result of"):
        write_report(model, X, path, overwrite=True)
    assert path.read_text() == "mine"
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(InputError, match=r"\[plot\]"):
        check_extras()


def test_arguments_in_a_verdict_show_as_code_and_labels_as_text(tmp_path):
    X, y = rows(2)
    y = np.array(["`a`", "<i>"])[y]
    model = CompressiveFLD().fit(X, y)
    evaluation = replace(evaluate(model, X, y), verdict="Fit <u> with `threshold='f1'` or `<s>`.")
    write_report(model, evaluation, tmp_path / "report.html")
    for page in (tmp_path / "report.html").read_text(encoding="utf-8"), evaluation._repr_html_():
        assert "Fit &lt;u&gt; with <code>threshold=&#x27;f1&#x27;</code> or <code>&lt;s&gt;</code>." in page
        assert ">`a`<" in page
        assert ">&lt;i&gt;<" in page


def test_the_command_writes_a_report(rpdask):
    rpdask("fit rows.npz model")
    rpdask("evaluate model rows.npz --report report.html")
    assert ">b, c</bdi>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.filterwarnings("error:Glyph")
def test_a_browser_shows_any_label_as_text(report, tmp_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for n_classes in len(AWKWARD), 100:
            X, y = rows(n_classes, spread=1.0)
            X, y = pd.DataFrame(X, columns=AWKWARD), np.array([*AWKWARD, *map(str, range(100))])[y]
            report(CompressiveFLD().fit(X, y), X, y)
            # Without its content policy, so that the escaping alone is tested.
            page, requests = browser.new_page(bypass_csp=True, offline=True), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            address = (tmp_path / "report.html").as_uri()
            page.goto(address)
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert page.evaluate("[window.ran ?? 0, document.scripts.length]") == [0, 0]
            for where in ["#classes", ".feature"] + [".legend", ".matrix"] * (n_classes < 100):
                assert set(AWKWARD) <= set(page.locator(f"{where} .name").all_inner_texts())
            decoded = "Promise.all([...document.images].map(image => image.decode().then(() => image.alt != '')))"
            assert page.evaluate(decoded) == [True] * (4 if n_classes == 100 else 3)
            for width in 1280, 400:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
