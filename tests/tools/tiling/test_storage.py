"""Arrays on disk, and Dask."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

import planer as p
from support.accuracy import assert_matches
from support.models.tiling_models import Branching, blended, chain, noise

X = noise(1, 2, 50, 74)


@pytest.fixture
def net():
    return chain(p.Conv2d(2, 2, 3, 1), p.Tanh())


def mapped(folder, mode="r"):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode=mode)


def in_zarr(folder):
    import zarr

    array = zarr.open_array(
        str(folder / "x.zarr"), mode="w", shape=X.shape, chunks=(1, 2, 32, 32), dtype="f4"
    )
    array[:] = X
    return array


def open_zarr(path):
    import zarr

    return zarr.open_array(path)


@pytest.mark.parametrize("source", [mapped, in_zarr])
@pytest.mark.parametrize(("name", "reopen"), [("y.npy", np.load), ("y.zarr", open_zarr)])
def test_from_disk_to_disk(tmp_path, net, source, name, reopen):
    x = source(tmp_path)
    y = p.run_tiled(net, x, 30, out=tmp_path / name)
    assert_matches(reopen(str(tmp_path / name))[:], net(X))
    if sys.platform == "emscripten" and name == "y.npy":
        with pytest.raises(p.InputError, match="loses writes"):
            p.run_tiled(net, x, 40, out=y)
    else:
        y[:] = 0
        assert p.run_tiled(net, x, 40, out=y) is y
    assert_matches(reopen(str(tmp_path / name))[:], net(X))
    assert len(os.listdir(tmp_path)) == 2


def test_a_target_for_each_output(tmp_path):
    net, fine = Branching(), np.empty((1, 3, 50, 74), np.float32)
    result = p.run_tiled(net, X, 20, out={"more": (tmp_path / "a.npy", None), "fine": fine})
    assert result["fine"] is fine
    assert_matches(result, net(X))
    with pytest.raises(p.InputError, match="dict with the keys"):
        p.run_tiled(net, X, 20, out=fine)


def test_edits_to_a_copy_on_write_mapping_survive(tmp_path, net):
    x = mapped(tmp_path, "c")
    x += 1
    assert_matches(p.run_tiled(net, x, 20), net(X + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounting")
def test_mapped_pages_are_released(tmp_path, net):
    x = mapped(tmp_path)
    y = p.run_tiled(
        net, x[:, :, 5:], 20, out=np.memmap(tmp_path / "y", "f4", "w+", shape=(1, 2, 45, 74))
    )
    for array in x, y:
        details = Path("/proc/self/smaps").read_text().partition(str(array.filename))[2].split()
        assert details[details.index("Rss:") + 1] == "0"


def test_the_input_is_never_overwritten(tmp_path, net):
    import zarr

    x, z = mapped(tmp_path, "r+"), in_zarr(tmp_path)
    for source, out in [
        (X, X[:, ::-1]),
        (x, tmp_path / "x.npy"),
        (x, np.load(tmp_path / "x.npy", mmap_mode="r+")),
        (z, zarr.open_array(str(tmp_path / "x.zarr"))),
    ]:
        with pytest.raises(p.InputError, match="must not overlap"):
            p.run_tiled(net, source, 20, out=out)


class Dataset:
    """A handle to values that says nothing of where they are, like h5py's and netCDF's."""

    def __init__(self, values):
        self.shape, self.dtype = values.shape, values.dtype
        self._get, self._set = values.__getitem__, values.__setitem__

    def __getitem__(self, where):
        return self._get(where).copy()

    def __setitem__(self, where, block):
        self._set(where, block)


def test_no_kind_of_store_is_tiled_into_itself(tmp_path, net):
    import zarr

    values, x, store = X.copy(), mapped(tmp_path, "r+"), zarr.storage.MemoryStore()
    zarr.save_array(store, X)
    os.link(tmp_path / "x.npy", tmp_path / "linked.npy")
    for source, out in [
        (Dataset(values), Dataset(values)),
        (values, Dataset(values)),
        (zarr.open_array(store), zarr.open_array(store)),
        (x, np.load(tmp_path / "linked.npy", mmap_mode="r+")),
    ]:
        with pytest.raises(p.InputError, match="must not overlap"):
            p.run_tiled(net, source, 20, out=out)
        np.testing.assert_array_equal(source[:], X)
    assert_matches(p.run_tiled(net, Dataset(values), 20, out=Dataset(X.copy()))[:], net(X))


def test_a_run_may_be_repeated_while_its_old_result_is_in_use(tmp_path, net):
    old = p.run_tiled(net, X, 20, out=tmp_path / "y.npy")
    new = p.run_tiled(net, -X, 20, out=tmp_path / "y.npy")
    assert_matches((np.array(old), np.array(new)), (net(X), net(-X)))
    del old
    assert os.listdir(tmp_path) == ["y.npy"]


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.empty((1, 2, 50, 75)), r"array of shape \(1, 2, 50, 74\)"),
        (np.empty(X.shape, np.uint8), "would lose"),
        (np.broadcast_to(0.0, X.shape), "read-only"),
        ("y.png", ".npy file"),
        ("no such folder/y.npy", "was not written"),
    ],
)
def test_a_target_that_cannot_take_the_result(net, out, cause):
    with pytest.raises(p.PlanerError, match=cause):
        p.run_tiled(net, X, 20, out=out)


@pytest.mark.parametrize("name", ["y.npy", "y.zarr"])
def test_an_interrupted_run_leaves_no_half_made_file(tmp_path, net, name):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        p.run_tiled(net, X, 20, out=tmp_path / name, progress=interrupt)
    assert not os.listdir(tmp_path)


def test_a_dask_result_is_lazy(net):
    import dask.array as da

    def unreadable(block):
        raise OSError("read")

    y = p.run_tiled(net, da.from_array(X, 30).map_blocks(unreadable, meta=X[:0]), 20)
    assert (y.shape, y.dtype) == (X.shape, np.float32)
    with pytest.raises(OSError, match="read"):
        y.compute()
    with pytest.raises(p.InputError, match="lazy"):
        p.run_tiled(net, da.from_array(X), out="y.npy")


@pytest.mark.parametrize("chunks", [-1, (1, 1, 7, 33)])
def test_dask_gives_what_arrays_give(chunks):
    import dask.array as da

    net, x = Branching(), noise(2, 2, 50, 74)
    lazy = da.from_array(x, chunks)
    for tile in 20, 100:
        assert_matches(da.compute(p.run_tiled(net, lazy, tile))[0], net(x))
    assert_matches(da.compute(blended(net, lazy, 20, 2))[0], blended(net, x, 20, 2))


def test_a_dask_array_is_padded():
    import dask.array as da

    net, x = Branching(), X[..., :49, :71]
    assert_matches(da.compute(p.run_tiled(net, da.from_array(x, 9), 20))[0], p.run_tiled(net, x))


@pytest.mark.slow
def test_dask_with_query_planning():
    code = """
import dask.array as da, numpy as np, planer
layers = [("a", "pixelunshuffle", [4]), ("b", "conv", (16, 16, 3, 1)), ("c", "pixelshuffle", [4])]
net = planer.Net().load_json(layers, [("x", ["a", "b", "c"], "y")])
net.load_weights(np.random.default_rng(0).normal(size=16 * 145))
x = np.random.default_rng(1).normal(size=(1, 1, 45, 70))
for pad in "reflect", "constant":
    lazy = planer.run_tiled(net, da.from_array(x, 20)[..., 1:] * 2, 16, pad=pad) + 1
    expected = planer.run_tiled(net, x[..., 1:] * 2, pad=pad) + 1
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-3)
"""
    environment = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_two_worker_processes_get_the_net_once_each(tmp_path):
    import dask.array as da
    from distributed import Client, LocalCluster

    class Counted(p.Identity):
        """Leaves a file for each copy of itself that a process unpickles, and for each process."""

        footprint, output_shape = p.Identity.footprint, p.Identity.output_shape

        def __setstate__(self, state):
            (tmp_path / f"copy-{os.getpid()}-{uuid.uuid4()}").touch()

        def forward(self, x):
            (tmp_path / f"ran-{os.getpid()}").touch()
            return x

    net = chain(p.Conv2d(1, 4, 3, 2), Counted(), p.Tanh(), p.ConvTranspose2d(4, 1, 4, 2))
    x = noise(1, 1, 201, 263)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid).values()
        assert_matches(p.run_tiled(net, da.from_array(x, 50), 24).compute(), net(x))
    for worker in workers:
        assert (tmp_path / f"ran-{worker}").exists()
        assert len(list(tmp_path.glob(f"copy-{worker}-*"))) == 1
