import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpdask import InputError, RandomProjection, ingest, load, open_dataset
from rpdask.cli.commands import FitCommand, PredictCommand
from rpdask.cli.jobs.history import RunRecord
from rpdask.ingestion.sources import stamp
from rpdask.store.journal import Journal
from rpdask.store.ownership import is_ours
from tests.samples import blobs

EXAMPLES = Path(__file__).parents[2] / "workflows" / "jobs"


@pytest.fixture
def folder(tmp_path, rpdask):
    """The example jobs and their data, in a folder that is not the current one."""
    folder = tmp_path / "jobs"
    shutil.copytree(EXAMPLES, folder)
    X, y = blobs(300, 12, 3, separation=4)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=y, name=[f"r{i}" for i in range(300)])
    frame[:200].to_csv(folder / "train.csv", index=False)
    frame[200:].to_csv(folder / "test.csv", index=False)
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.fixture
def job(folder):
    edit(folder / "nightly.toml", "workers = 2\n", "")
    return folder / "nightly.toml"


def last_record(folder):
    return json.loads(max(folder.glob("*.runs/*.json")).read_text())


def statuses(folder):
    return [step["status"] for step in last_record(folder)["steps"]]


@pytest.mark.slow
def test_the_nightly_example_runs_on_workers_and_is_recorded(rpdask, folder):
    assert "accuracy" in rpdask("run jobs/nightly.toml")
    record, predicted = last_record(folder), pd.read_csv(folder / "predictions.csv")
    fit, evaluate = record["steps"][1:3]
    assert (record["status"], record["seed"], record["cluster"]["workers"]) == ("done", 0, 2)
    assert (record["versions"]["numpy"], fit["settings"]["max_time"]) == (np.__version__, "2h")
    assert fit["seconds"] >= fit["results"]["seconds"] > 0
    assert evaluate["results"]["accuracy"] == np.mean(
        predicted["prediction"] == pd.read_csv(folder / "test.csv")["kind"]
    )
    assert predicted["id"][0] == "r200"


def test_the_projecting_example_uses_the_jobs_seed(rpdask, folder):
    rpdask("run jobs/compress.toml")
    X = pd.read_csv(folder / "train.csv").filter(like="x").to_numpy()
    narrow = open_dataset(folder / "train-8.zarr")
    np.testing.assert_allclose(narrow.X, RandomProjection(8, random_state=7).fit_transform(X))
    assert load(folder / "rbf").score(narrow) > 0.9


def test_only_what_changed_is_run_again(rpdask, folder, job):
    def run():
        rpdask(f"run {job}")
        return "".join(status[0] for status in statuses(folder))

    assert [run(), run()] == ["dddd", "ssss"]
    assert last_record(folder)["steps"][2]["results"]["accuracy"] > 0.9
    edit(job, "C = 0.1", "C = 0.2")
    assert run() == "sddd"
    edit(folder / "test.csv", "r200", "s200")
    assert run() == "ssdd"
    (folder / "predictions.csv").unlink()
    assert run() == "sssd"
    (folder / "train.csv").touch()
    assert run() == "ssss"
    edit(job, "C = 0.2", "C = 0.1")
    assert run() == "sddd"


def test_an_output_that_the_job_did_not_write_is_kept(rpdask, folder, job):
    rpdask(f"run {job}")
    (folder / "predictions.csv").write_text("corrected by hand")
    assert "already exists" in rpdask(f"run {job}", status=2)
    assert (folder / "predictions.csv").read_text() == "corrected by hand"
    rpdask(f"run {job} --overwrite")
    assert statuses(folder) == ["skipped", "skipped", "skipped", "done"]


def test_a_failed_step_is_recorded_and_tried_again(rpdask, folder, job):
    edit(folder / "test.csv", "x3,", "z3,")
    assert "step 3 (evaluate)" in rpdask(f"run {job}", status=2)
    assert (statuses(folder), "x3" in last_record(folder)["error"]) == (["done", "done", "failed"], True)
    edit(folder / "test.csv", "z3,", "x3,")
    rpdask(f"run {job}")
    assert statuses(folder) == ["skipped", "skipped", "done", "done"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("scores =", "score =", "nearest is 'scores'"),
        ("C =", "c =", "nearest is 'C'"),
        ("memory_limit", "memory", "nearest is 'memory_limit'"),
        ("[data]", "[date]", "nearest is 'data'"),
        ('"predict"', '"predicts"', "nearest is 'predict'"),
        ('command = "predict"', "", "Step 4 needs a command"),
        ('out = "predictions.csv"', "", "step 4 (predict): out is missing"),
        ("predictions.csv", "predictions.xls", "suffix"),
        ("predictions.csv", "train.csv", "which the job also uses"),
        ("predictions.csv", "model/out.csv", "lies inside"),
        ('"test.csv"', '"tests.csv"', "no earlier step writes it"),
        ("scores = true", 'scores = "no"', "true or false"),
        ("C = 0.1", "C = -1", "positive"),
        ("C = 0.1", 'method = "fld"', "no use for --max-time"),
        ("standard", "normal", "one of auto"),
        ('"2h"', '"soon"', "time such as"),
        ('"2GB"', '"2 lots"', "size such as"),
        ("seed = 0", "seed = ", "line 3"),
        ("[cluster]", "[cluster.slurm]\ncore = 1\n[cluster]", "nearest is 'cores'"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(rpdask, folder, job, old, new, cause):
    edit(job, old, new)
    before = set(folder.iterdir())
    message = rpdask(f"run {job}", status=2)
    assert cause in message
    assert "nightly.toml" in message
    assert set(folder.iterdir()) == before


def test_a_file_saved_on_windows_reads_alike(rpdask, folder, job):
    job.write_bytes(job.read_text().replace("max_time", "max-time").replace("\n", "\r\n").encode("utf-8-sig"))
    assert "4 steps" in rpdask(f"run {job} --check")
    assert not (folder / "train.zarr").exists()


def test_a_store_that_grows_each_night_keeps_its_rows(rpdask):
    X, y = blobs(90)
    first = '{command="ingest", sources="a.npz", store="s"}'
    Path("job.toml").write_text(f'step = [{first}, {{command="ingest", sources="${{n}}.npz", store="s", append=true}}]')
    np.savez("a.npz", X=X[:10], y=y[:10])
    for stop in 20, 30, 40:
        np.savez(f"{stop}.npz", X=X[stop - 10 : stop], y=y[stop - 10 : stop])
        rpdask(f"run job.toml --set n={stop}")
        assert len(open_dataset("s")) == stop
    assert rpdask("run job.toml --set n=40") == ""
    np.savez("a.npz", X=-X[:10], y=y[:10])  # the first step must run again, without the earlier nights' files
    assert "would lose them" in rpdask("run job.toml --set n=40", status=2)
    assert len(open_dataset("s")) == 40
    rpdask("run job.toml --set n=40 --overwrite")
    np.savez("a.npz", X=X[:10], y=y[:10])  # now nothing is lost
    rpdask("run job.toml --set n=40")
    assert (len(open_dataset("s")), statuses(Path())) == (20, ["done", "done"])


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_job_that_was_killed_around_an_appends_commit_adds_the_rows_once(rpdask, monkeypatch, moment):
    rpdask("ingest rows.npz night")
    rpdask("ingest rows.npz all")
    Path("job.toml").write_text('step = [{command = "ingest", sources = "night", store = "all", append = true}]')
    with monkeypatch.context() as killed:
        killed.setattr(Journal, "commit" if moment == "before" else "apply", lambda *_: sys.exit(9))
        rpdask("run job.toml", status=9)
    ingest(np.zeros((200, 12)), "all", y=["-1"] * 200, append=True)
    for _ in range(2):
        rpdask("run job.toml")
        assert len(open_dataset("all")) == 600


def test_a_job_sees_a_day_that_is_a_link_and_an_edit_that_keeps_the_time(rpdask):
    Path("job.toml").write_text('step = [{command = "ingest", sources = "events", store = "store", label = "y"}]')
    Path("events").mkdir()
    Path("disk").mkdir()
    Path("disk/part.csv").write_text("x,y\n1,0\n2,1\n")
    for day in 1, 2:
        Path(f"events/day={day}").symlink_to("../disk")
        rpdask("run job.toml")
    assert len(open_dataset("store")) == 4
    written = os.stat("disk/part.csv")
    Path("disk/part.csv").write_text("x,y\n7,0\n2,1\n")
    os.utime("disk/part.csv", ns=(written.st_atime_ns, written.st_mtime_ns))
    rpdask("run job.toml")
    assert open_dataset("store").X[:, 0].compute().tolist() == [7, 2, 7, 2]


def test_the_data_table_applies_to_a_store_or_is_refused(rpdask):
    X, y = blobs(100, 2)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "part": ["train"] * 60 + ["test"] * 40, "y": y}).to_csv(
        "t.csv", index=False
    )
    rpdask("ingest t.csv store --label y --keep part --drop b")
    step = '[[step]]\ncommand = "fit"\ndata = "store"\nmodel = "model"\nmethod = "fld"'
    Path("job.toml").write_text(f'[data]\nlabel = "Y"\ndrop = ["b"]\nwhere = ["part==train"]\n{step}')
    rpdask("run job.toml")
    assert last_record(Path())["steps"][0]["results"]["n_rows"] == 60
    for key in 'drop = ["a"]', 'label = "part"', 'weight = "a"', "multilabel = true":
        Path("job.toml").write_text(f"[data]\n{key}\n{step}")
        assert "cannot change how it was read" in rpdask("run job.toml", status=2)
    Path("job.toml").write_text(
        '[data]\nlast = "part:1"\n[[step]]\ncommand = "evaluate"\ndata = "store"\nmodel = "model"'
    )
    assert "applies to no step" in rpdask("run job.toml", status=2)


GATED = """step = [
    {{command = "fit", data = "rows.npz", model = "{prod}", method = "fld", k = {k}}},
    {{command = "evaluate", model = "{prod}", data = "rows.npz", require = ["accuracy>=0.4"]}},
    {{command = "predict", model = "{prod}", data = "rows.npz", out = "early.csv"}},
    {{command = "evaluate", model = "{prod}/", data = "rows.npz", require = ["accuracy>={least}"]}},
    {{command = "predict", model = "{prod}", data = "rows.npz", out = "late.csv"}},
]"""


@pytest.mark.parametrize("root", ["folder", "memory"], indirect=True)
def test_a_candidate_is_promoted_only_when_every_requirement_has_passed(rpdask, root):
    prod = f"{root}/prod"
    X = np.load("rows.npz")["X"]

    def run(k, least, status=0):
        Path("job.toml").write_text(GATED.format(prod=prod, k=k, least=least))
        return rpdask("run job.toml", status), "".join(word[0] for word in statuses(Path()))

    def made_by(model, *files):
        predicted = [f"'{name}" if name[0] == "=" else name for name in load(model).predict(X)]
        return all(pd.read_csv(file, dtype=str)["prediction"].tolist() == predicted for file in files)

    assert f"{prod} is not written" in run(1, 0.95, status=3)[0]
    assert not is_ours(prod)
    assert [run(12, 0.95)[1], run(12, 0.95)[1]] == ["ddddd", "sssss"]
    good = stamp(prod)
    assert not is_ours(f"{prod}.candidate")
    for expected in "dsdf", "sssf":
        message, steps = run(1, 0.95, status=3)
        assert f"{prod} is left as it was, and the new model is kept as {prod}.candidate" in message
        assert (steps, stamp(prod), load(f"{prod}.candidate")[-1].n_components) == (expected, good, 1)
    assert (made_by(f"{prod}.candidate", "early.csv"), made_by(prod, "late.csv")) == (True, True)
    assert run(1, 0.4)[1] == "ssssd"
    assert (load(prod)[-1].n_components, made_by(prod, "late.csv"), is_ours(f"{prod}.candidate")) == (1, True, False)


def test_a_model_at_the_candidates_path_that_the_job_did_not_write_is_kept(rpdask):
    rpdask("fit rows.npz prod.candidate --method fld")
    Path("job.toml").write_text(GATED.format(prod="prod", k=12, least=0.9).replace("k = 12", "overwrite = true"))
    assert "prod.candidate already exists" in rpdask("run job.toml", status=2)


@pytest.mark.parametrize("ending", ["failed", "killed"])
def test_what_appeared_at_an_unfinished_steps_output_is_not_the_jobs(rpdask, monkeypatch, ending):
    def interrupted(command):
        Path("out.csv").write_text("corrected by hand")
        if ending == "killed":
            monkeypatch.setattr(RunRecord, "write", lambda *_, **__: None)
        raise InputError("interrupted")

    rpdask("fit rows.npz model --method fld")
    Path("job.toml").write_text('step = [{command = "predict", model = "model", data = "rows.npz", out = "out.csv"}]')
    run, write = PredictCommand.run, RunRecord.write
    monkeypatch.setattr(PredictCommand, "run", interrupted)
    rpdask("run job.toml", status=2)
    monkeypatch.setattr(PredictCommand, "run", run)
    monkeypatch.setattr(RunRecord, "write", write)
    assert "already exists" in rpdask("run job.toml", status=2)
    assert Path("out.csv").read_text() == "corrected by hand"


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (PredictCommand, 'command = "predict", model = "model", out = "out.csv"'),
        (FitCommand, 'command = "fit", model = "out"'),
    ],
)
@pytest.mark.every(2)
def test_an_output_is_the_jobs_even_if_it_is_killed_just_after_writing_it(rpdask, monkeypatch, kind, step):
    rpdask("fit rows.npz model --method fld")
    Path("job.toml").write_text(f'step = [{{{step}, data = "rows.npz"}}]')
    with monkeypatch.context() as killed:
        run = kind.run
        killed.setattr(
            kind, "run", lambda command: (run(command), killed.setattr(RunRecord, "write", None), sys.exit(9))
        )
        with pytest.raises(TypeError):
            rpdask("run job.toml")
    assert statuses(Path()) == ["running"]
    rpdask("run job.toml")
    assert statuses(Path()) == ["done"]


def test_clustering_reads_as_the_data_table_says_and_a_slash_asks_for_parts(rpdask, tmp_path):
    pd.DataFrame({"x": np.arange(20) / 3, "kind": ["a", "b"] * 10}).to_csv("rows.csv", index=False)
    step = 'command = "cluster"\ndata = "rows.csv"\nout = "found.v2/"\nclusters = 2\nsave = "centres"'
    Path("job.toml").write_text(f'[data]\ndrop = ["kind"]\n[[step]]\n{step}\n')
    rpdask("run job.toml")
    assert load("centres").n_features_in_ == 1
    assert len(pd.read_parquet("found.v2")) == 20
