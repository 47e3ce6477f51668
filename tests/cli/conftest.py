import signal
import sys

import numpy as np
import pytest

from rpdask.cli.app import main
from tests.samples import blobs


@pytest.fixture
def rpdask(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds ``rows.npz``. Returns its output, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    X, y = blobs(200, 12, 3, separation=4)
    np.savez("rows.npz", X=X, y=np.array(["=1+1", "b, c", "-1"])[y])

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["rpdask", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return run
