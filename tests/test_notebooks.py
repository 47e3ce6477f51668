"""The example notebooks, and what a fit does in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.processes import PATIENCE

NOTEBOOKS = Path(__file__).parents[1] / "workflows" / "notebooks"

SLOW_ROWS = """
import time
import dask.array as da
import numpy as np
import rpdask

def slow_rows(n_blocks, seconds):
    def slowly(block):
        time.sleep(seconds)
        return block

    X = da.random.default_rng(0).standard_normal((n_blocks * 20_000, 8), chunks=(20_000, 8))
    return X.map_blocks(slowly, meta=X._meta), np.arange(len(X)) % 2
"""
CLIENT = """
from distributed import Client

anywhere = "127.0.0.1:0"
client = Client(
    n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=anywhere, worker_dashboard_address=anywhere
)

def n_tasks():
    on_workers = client.run(lambda dask_worker: len(dask_worker.state.tasks))
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) + sum(on_workers.values())

rpdask.CompressiveFLD().fit(*slow_rows(2, 0))
workers = client.nthreads()
"""
AFTERWARDS = """
deadline = time.monotonic() + 10
while n_tasks() and time.monotonic() < deadline:
    time.sleep(0.05)
assert n_tasks() == 0
assert rpdask.CompressiveFLD().fit(*slow_rows(2, 0)).n_features_in_ == 8
assert client.status == "running" and client.nthreads() == workers
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The kernel's temporary folder. It gets an IPython profile of its own too."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    return folder


@pytest.mark.parametrize("name", ["tour", "out_of_core"])
@pytest.mark.slow
def test_a_notebook_runs_and_cleans_up(name, tmp_path, temporary, monkeypatch):
    monkeypatch.setenv("RPDASK_NOTEBOOK_ROWS", "5000")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    (here := tmp_path / "here").mkdir()
    NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": here}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("balanced_accuracy" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert not [*here.iterdir(), *temporary.glob("rpdask*")]


@pytest.fixture
def kernel(tmp_path):
    """Runs a cell. Returns its error's name, if any, and the HTML that it displayed."""
    manager, client = start_new_kernel(startup_timeout=PATIENCE, cwd=str(tmp_path))

    def run(code, interrupt=False):
        shown = []

        def watch(message):
            if message["msg_type"] in ("display_data", "update_display_data"):
                shown.append(message["content"]["data"]["text/html"])
                if interrupt and len(shown) == 1:
                    manager.interrupt_kernel()

        reply = client.execute_interactive(code, timeout=PATIENCE, output_hook=watch, stop_on_error=False)
        return reply["content"].get("ename"), shown

    try:
        assert run(SLOW_ROWS) == (None, [])
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


@pytest.mark.slow
def test_a_long_fit_shows_progress_until_its_cell_ends(kernel):
    error, shown = kernel("rpdask.CompressiveFLD().fit(*slow_rows(2, 1.2));")
    assert error is None
    assert shown[0].startswith("<progress")
    assert shown[-1] == ""
    assert kernel("rpdask.CompressiveFLD().fit(np.eye(4), [0, 0, 1, 1]);")[0] is None


@pytest.mark.slow
def test_an_interrupted_fit_leaves_the_client_idle_and_usable(kernel):
    assert kernel(CLIENT)[0] is None
    error, shown = kernel("rpdask.CompressiveFLD().fit(*slow_rows(200, 0.25))", interrupt=True)
    assert error == "KeyboardInterrupt"
    assert shown[-1] == ""
    assert kernel(AFTERWARDS)[0] is None
    assert kernel("client.shutdown()")[0] is None
