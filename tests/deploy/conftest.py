import pytest

from tests.deploy.sandbox import Sandbox, require, write_rows


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    require("unshare", "nsenter", "ip", "ss", "mount", "hostname", "ps", "openssl")
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as box:
        yield box


@pytest.fixture(scope="module")
def data(sandbox):
    """A folder with CSV files, their store, and the model that threads fit to it."""
    folder = sandbox.folder / "data"
    write_rows(folder)
    sandbox.run("rpdask ingest train.csv train.zarr --label kind --id name", folder)
    sandbox.run("rpdask fit train.zarr on-threads --seed 0", folder)
    return folder
