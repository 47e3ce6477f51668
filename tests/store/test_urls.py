"""Sources and stores behind servers, some of which fail."""

import os
import traceback
import zipfile
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import numpy as np
import pandas as pd
import pytest

from rpdask import CompressiveFLD, InputError, ingest, load, open_dataset, save
from rpdask.ingestion.sources import stamp
from rpdask.store.paths import locate
from rpdask.store.remote_sources import Listed
from tests.processes import command
from tests.samples import blobs
from tests.servers import interfere, serving_ftp, serving_http

pytestmark = pytest.mark.nothing_chosen

X, y = blobs(60, 4)
FRAME = pd.DataFrame(X.round(3)).add_prefix("x").assign(y=y)


@pytest.fixture
def web(tmp_path):
    (tmp_path / "raw").mkdir()
    for number, part in enumerate([FRAME[:40], FRAME[40:]]):
        part.to_csv(tmp_path / "raw" / f"part {number}.csv", index=False)
    with serving_http(tmp_path) as server:
        yield server


@pytest.mark.parametrize(
    "sources",
    [["raw"], ["raw/"], ["raw/*.csv"], ["raw/part%200.csv", "raw/part%201.csv?signature=a/b"]],
    ids=["folder", "slash", "pattern", "files"],
)
def test_files_on_the_web_are_read(web, sources, tmp_path):
    store = ingest([f"{web.url}/{source}" for source in sources], tmp_path / "store", label="y")
    np.testing.assert_array_equal(store.X, X.round(3))


def test_small_reads_of_a_url_share_its_head_and_fetch_growing_ranges(web, tmp_path):
    content = np.random.default_rng(0).bytes(2**23)
    (tmp_path / "bytes").write_bytes(content)
    web.ranges = []
    file = Listed.of(locate(f"{web.url}/bytes"))
    with file.open("rb") as opened:
        assert opened.read(100) == content[:100]
        with pytest.raises(OSError, match="before the start"):
            opened.seek(-len(content) - 1, os.SEEK_END)
    with file.open("rb") as opened:
        assert b"".join(opened) == content
    assert len(web.ranges) == 6
    assert b"".join(web.ranges) == content


def test_a_store_and_a_model_on_the_web_are_read_in_place(web, rpdask):
    rpdask("ingest raw store --label y"), rpdask(f"fit {web.url}/store model --method fld")
    np.testing.assert_allclose(load(f"{web.url}/model").coef_, CompressiveFLD().fit(X.round(3), y).coef_)
    assert "only read" in rpdask(f"fit store {web.url}/new", status=2)


def test_a_missing_file_is_told_from_a_failing_web_server(web, rpdask):
    assert "no such file" in rpdask(f"ingest {web.url}/absent.csv store", status=2)
    web.status = 503
    assert "Check the server" in rpdask(f"ingest {web.url}/rows.npz store", status=2)


def test_a_job_notices_that_a_file_on_the_web_has_changed(web):
    before = stamp(url := f"{web.url}/raw/part%200.csv")
    assert stamp(url) == before
    os.utime(file := web.RequestHandlerClass.keywords["directory"] / "raw" / "part 0.csv", (0, 0))
    assert stamp(url) == before
    file.write_text(file.read_text().replace("1", "2")), os.utime(file, (0, 0))
    assert stamp(url) != before


def test_every_path_of_a_command_may_be_a_url_of_any_protocol(root, rpdask):
    system, path = fsspec.url_to_fs(root)
    system.makedirs(f"{path}/raw")
    for number, part in enumerate([FRAME[:40], FRAME[40:]]):
        system.pipe_file(f"{path}/raw/{number}.csv", part.to_csv(index=False).encode())
    rpdask(f"ingest {root}/raw/0.csv {root}/store --label y")
    rpdask(f"ingest {root}/raw/*.csv {root}/store --append")
    rpdask(f"fit {root}/store {root}/model --method fld")
    rpdask(f"predict {root}/model {root}/raw {root}/out.csv")
    with system.open(f"{path}/out.csv") as file:
        assert pd.read_csv(file)["prediction"].tolist() == CompressiveFLD().fit(X.round(3), y).predict(X).tolist()


def test_a_file_in_an_archive_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("inner/rows.csv", FRAME.to_csv(index=False))
    store = ingest(f"zip://inner/*.csv::file://{tmp_path}/rows.zip", tmp_path / "store", label="y")
    np.testing.assert_array_equal(store.X, X.round(3))


@pytest.mark.parametrize("protocol", ["sftp", "hdfs"])
def test_the_host_of_a_url_reaches_its_file_system(protocol, monkeypatch):
    """Neither has a server that is easily started, so a file system in memory stands in."""
    from fsspec.registry import _registry

    class Recorded(fsspec.get_filesystem_class("memory")):
        _get_kwargs_from_urls = staticmethod(fsspec.get_filesystem_class("ftp")._get_kwargs_from_urls)
        _strip_protocol = classmethod(lambda cls, path: fsspec.utils.infer_storage_options(path)["path"])

    monkeypatch.setitem(_registry, protocol, Recorded)
    with locate(f"{protocol}://me@127.0.0.1:9/data/rows.csv").filesystem() as (system, path):
        assert (system.storage_options, path) == ({"host": "127.0.0.1", "port": 9, "username": "me"}, "/data/rows.csv")


def failing(times, when=lambda method, path: True, status="500"):
    """Each request that is chosen fails so many times in a row. Also gives the count of those requests."""
    seen = Counter()

    def status_for(method, path):
        if when(method, path):
            seen[method, path] += 1
            return status if seen[method, path] <= times else None
        return None

    return status_for, seen


@pytest.mark.slow
def test_failed_requests_to_s3_are_tried_again_also_in_tasks(s3, tmp_path):
    status_for, seen = failing(2, lambda method, path: method in ("GET", "PUT") and path.endswith("/X/c.0.0"))
    interfere(s3, status_for)
    ingest(X, "s3://bucket/store", y=y)
    command(f"fit s3://bucket/store {tmp_path}/model --method fld --workers 1")
    np.testing.assert_allclose(load(tmp_path / "model").coef_, CompressiveFLD().fit(X, y).coef_)
    assert list(seen.values()) == [3, 4]  # the command reads the rows once more, to see how the model does on them


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.slow
def test_the_users_number_of_attempts_holds(s3, attempts, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    status_for, seen = failing(99, lambda method, path: method == "PUT" and path.endswith("c.0.0"))
    interfere(s3, status_for)
    with pytest.raises(OSError, match="s3://bucket/store"):
        ingest(X, "s3://bucket/store")
    assert list(seen.values()) == [attempts]


@pytest.mark.parametrize("status", ["500", "500 after"])
@pytest.mark.slow
def test_a_server_that_fails_from_any_request_on_leaves_the_old_model_or_the_new(s3, status, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    models, left = [CompressiveFLD(2, random_state=seed).fit(X, y) for seed in (0, 1)], [np.inf]

    def status_for(*_):
        left[0] -= 1
        return status if left[0] < 0 else None

    interfere(s3, status_for)
    outcomes = []
    while not outcomes or outcomes[-1] != "untouched":
        save(models[0], path := f"s3://bucket/{len(outcomes)}")
        left[0], failed = len(outcomes), False
        try:
            save(models[1], path, overwrite=True)
        except OSError:
            failed = True
        untouched, left[0] = left[0] >= 0, np.inf
        is_new = [np.array_equal(load(path).coef_, model.coef_) for model in models].index(True)
        assert is_new or failed
        outcomes.append("untouched" if untouched else is_new)
    assert outcomes[0] == 0


def test_workers_that_share_no_disk_with_the_driver_can_use_a_source_at_a_url(web, rpdask, two_workers, monkeypatch):
    """A relative path exists only for this process."""
    monkeypatch.setattr(Path, "resolve", lambda path: Path(os.path.relpath(path)))
    rpdask(f"fit {web.url}/raw model --label y --method fld --scheduler {two_workers.scheduler.address}")
    rpdask(f"ingest {web.url}/raw store --label y --scheduler {two_workers.scheduler.address}")
    np.testing.assert_allclose(load("model").coef_, CompressiveFLD().fit(open_dataset("store")).coef_)


@pytest.mark.slow
def test_a_workers_failure_to_reach_s3_is_one_message(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    ingest(X, "s3://bucket/store", y=y)
    interfere(s3, failing(99, lambda method, path: path.endswith("/X/c.0.0"))[0])
    assert "/X/c.0.0" in command(f"fit s3://bucket/store {tmp_path}/model --method fld --workers 1", status=2)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://ann:p@ss/w?rd@host:21/a.csv", "ftp://ann:***@host:21/a.csv"),
        ("https://host/a.csv?X-Amz-Signature=a/b%3D&v=2", "https://host/a.csv?X-Amz-Signature=***&v=***"),
        ("https://token@host/a.csv?c2VjcmV0==", "https://***@host/a.csv?***"),
        ("zip://a.csv::sftp://ann:secret@host/a.zip", "zip://a.csv::sftp://ann:***@host/a.zip"),
        ("http://host:8080/ann@home.csv", "http://host:8080/ann@home.csv"),
        ("s3://bucket/day=?/a@b.csv", "s3://bucket/day=?/a@b.csv"),
    ],
)
def test_a_message_names_a_url_without_its_secrets(url, shown):
    assert repr(InputError(f"Is {url}: there?")) == repr(InputError(f"Is {shown}: there?"))
    assert str(locate(url)) == shown


@pytest.mark.parametrize("serves_ranges", [False, True])
def test_no_secret_of_a_url_reaches_a_message_a_record_or_a_report(web, rpdask, tmp_path, serves_ranges):
    web.ranges = [] if serves_ranges else None
    host = web.url.removeprefix("http://")
    url = f"http://ann:${{password}}@{host}/raw/part%200.csv?Signature=${{signature}}"
    with TemporaryDirectory() as served, serving_ftp(served) as ftp:
        Path("job.toml").write_text(f"""step = [
            {{command = "ingest", sources = ["{url}"], store = "store", label = "y", append = true}},
            {{command = "fit", data = "{url}", model = "model", label = "y", method = "fld"}},
            {{command = "evaluate", data = "{url}", model = "model", report = "report.html"}},
            {{command = "predict", data = "store", model = "model", out = "${{ftp}}/out.csv"}},
        ]""")
        line = f"run job.toml --set password=SECRET --set ftp={ftp} --set signature=SECRET"
        said = [rpdask(line), rpdask.warnings, rpdask(f"{line}-OF-TOMORROW"), rpdask.warnings]
        assert said[-1].count("skipped") == 4
        said.append(rpdask(f"predict model store {ftp}/out.csv", status=2))
    secret_url = url.replace("${password}", "SECRET").replace("${signature}", "SECRET")
    said += [rpdask(f"fit {secret_url.replace('part', 'no')} new", status=2), rpdask(f"fit {secret_url} new", status=2)]
    web.status = 503
    with pytest.raises(OSError, match="Check the server") as failure:
        ingest(secret_url)
    said += traceback.format_exception(failure.value)
    written = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != "job.toml"]
    said += [file.read_bytes().decode("latin-1") for file in written]
    assert not [text for text in said if "SECRET" in text or ":dummy" in text]
