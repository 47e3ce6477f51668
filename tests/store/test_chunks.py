"""However the rows are cut among tasks, zarr reads the array that they wrote."""

import tempfile
import zlib
from itertools import pairwise
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from rpdask.store import provenance
from rpdask.store.chunks import COMPRESSIONS, Grid, RegionWriter, Sink, array_metadata, read_rows
from rpdask.store.manifest import node, write_nodes

RNG = np.random.default_rng(0)
VALUES = {
    "noise": RNG.normal(size=(200, 30)),
    "counts": RNG.poisson(0.3, (200, 300)).astype(np.float32),
    "halves": RNG.normal(size=(200, 3)).astype(np.float16),
    "text": np.array([f"é{n}" * (n % 4) for n in range(200)], object),
}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
@given(st.data(), st.integers(1, 70), st.sampled_from(COMPRESSIONS))
@pytest.mark.every(2)
def test_any_cuts_joined_in_any_order_give_the_array(values, data, height, compression):
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, 200), max_size=8))), 200]
    grid = Grid.of("a", values.dtype, values.shape[1:], height, compression)._replace(min_saving=0.2)
    regions = [RegionWriter(grid, start, start) for start in edges[:-1]]
    written = []
    with tempfile.TemporaryDirectory() as folder, Sink(Path(folder)).opened() as write:
        array = Path(folder, "a")
        array.mkdir()

        def put(name, *pieces):
            written.append(name)
            write(name, *pieces)

        for region, (start, stop) in zip(regions, pairwise(edges), strict=True):
            for rows in np.array_split(values[start:stop], 3):
                region.add(rows, put)
        while len(regions) > 1:
            index = data.draw(st.integers(0, len(regions) - 2))
            regions[index : index + 2] = [regions[index].joined(regions[index + 1], put)]
        layout = regions[0].finish(put)
        write_nodes(Sink(Path(folder)), {"a": node("array", {}, **array_metadata(layout))})
        assert len(written) == len(set(written)) == -(-200 // height)
        np.testing.assert_array_equal(zarr.open_array(array, mode="r")[:], values)
        np.testing.assert_array_equal(read_rows([array], layout, edges[1], edges[-1]), values[edges[1] :])


def test_a_fingerprint_from_ranges_is_the_checksum_of_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_JOB_BYTES", 700)
    monkeypatch.setattr(provenance, "_MAX_HEAD_BYTES", 512)
    contents = {"a/b": RNG.bytes(5000), "a.c": b"", "a.d": RNG.bytes(1), "e": RNG.bytes(1400)}
    (tmp_path / "a").mkdir()
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    one = contents["a/b"]
    whole = b"".join(contents.values())
    found, _ = provenance.fingerprints([tmp_path / "a/b", tmp_path], lambda f, jobs: [f(*job) for job in jobs])
    assert found == [
        f"5000-{google_crc32c.value(one):08x}-{zlib.crc32(one):08x}-{google_crc32c.value(one[:512]):08x}",
        f"6401-{google_crc32c.value(whole):08x}-{zlib.crc32(whole):08x}",
    ]
