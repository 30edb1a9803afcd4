import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support.waiting import until

BLOCK = 256


@pytest.fixture
def allreduce(cli, controller):
    return lambda *args, status=0: cli(
        "allreduce", *args, status=status, NETSUM_CONTROLLER=controller
    )


def assert_within_bound(result, parts, divisor=1):
    """The documented bound for each block, and then the final rounding."""
    stack = np.stack(parts).astype(np.float64).reshape(len(parts), -1)
    exact = stack.sum(axis=0) / divisor
    largest = np.maximum.reduceat(np.abs(stack).max(axis=0), np.arange(0, exact.size, BLOCK))
    bound = len(parts) ** 2 * 2.0**-30 * largest.repeat(BLOCK)[: exact.size] / divisor
    kind = ml_dtypes.finfo(result.dtype)
    bound += (np.abs(exact) + bound) * float(kind.eps) / 2 + float(kind.smallest_subnormal)
    assert (result.dtype, result.shape) == (parts[0].dtype, parts[0].shape)
    assert (np.abs(result.astype(np.float64).ravel() - exact) <= bound).all()


def test_any_order_and_name_and_the_output_may_be_an_input(allreduce, tmp_path):
    parts = list(np.random.default_rng(0).normal(size=(3, 70, 90)).astype(np.float32))
    paths = [tmp_path / name for name in ("poids é.npy", "fortran.npy", "big.npy")]
    np.save(paths[0], parts[0])
    np.save(paths[1], np.asfortranarray(parts[1]))
    np.save(paths[2], parts[2].astype(">f4"))
    paths[0].chmod(0o640)
    allreduce(*paths, "-o", paths[0])
    assert_within_bound(np.load(paths[0]), parts)
    assert paths[0].stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_files_are_never_summed_at_quarter_precision(cli, controller, tmp_path):
    parts = list(np.random.default_rng(0).normal(size=(2, 20_000)).astype(np.float32))
    for rank, part in enumerate(parts):
        np.save(tmp_path / f"{rank}.npy", part)
    line = "allreduce 0.npy 1.npy -o sum.npy"
    cli(*line.split(), NETSUM_CONTROLLER=controller, NETSUM_PRECISION="quarter")
    assert_within_bound(np.load(tmp_path / "sum.npy"), parts)


def test_npz_tensors_are_matched_by_name(allreduce, tmp_path):
    first = {
        "a": np.arange(999) << 30,
        "b": np.int8(100),
        "c": np.zeros((0, 3)),
        "d": [True, False],
    }
    second = {"d": [True, False], "c": np.zeros((0, 3)), "b": np.int8(100), "a": np.arange(999)}
    np.savez(tmp_path / "0.npz", **first)
    np.savez_compressed(tmp_path / "1.npz", **second)
    allreduce("0.npz", "1.npz", "-o", "sum.NPZ")
    with np.load(tmp_path / "sum.NPZ") as total:
        assert total.files == list(first)
        for name in first:
            np.testing.assert_array_equal(
                total[name], np.add(first[name], second[name]), strict=True
            )


def test_avg_of_a_checkpoint_keeps_types_and_metadata(allreduce, tmp_path):
    weights = list(np.random.default_rng(1).normal(size=(3, 2000)).astype(ml_dtypes.bfloat16))
    for rank in range(3):
        tensors = {
            "weight": weights[rank],
            "num_batches_tracked": np.array(2**63 - 1),
            "small": np.array([127, -128, rank**2, -(rank**2)], np.int8),
            "large": np.array([2**64 - 1 - rank], np.uint64),
        }
        save_file(tensors, tmp_path / f"{rank}.safetensors", {"rank": str(rank)})
    inputs = [f"{rank}.safetensors" for rank in range(3)]
    assert "rounded down" in allreduce(*inputs, "-o", "avg.safetensors", "--op", "avg").stderr
    mean = load_file(tmp_path / "avg.safetensors")
    assert_within_bound(mean["weight"], weights, divisor=3)
    assert mean["num_batches_tracked"].tolist() == 2**63 - 1
    assert mean["small"].tolist() == [127, -128, 1, -2]
    assert mean["large"].tolist() == [2**64 - 2]
    with safe_open(tmp_path / "avg.safetensors", "numpy") as file:
        assert file.metadata() == {"rank": "0"}


def test_resnet18_matches_numpy(allreduce, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        original = load_file(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except (OSError, hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"timm/resnet18.a1_in1k could not be downloaded: {type(error).__name__}")
    rng = np.random.default_rng(2)

    def perturbed(tensor, rank):
        if tensor.dtype.kind == "i":
            return np.asarray(tensor + rank)
        return tensor * (0.9 + 0.2 * rng.random(tensor.shape, np.float32))

    ranks = [{name: perturbed(t, rank) for name, t in original.items()} for rank in range(3)]
    paths = [tmp_path / f"{rank}.safetensors" for rank in range(3)]
    for tensors, path in zip(ranks, paths, strict=True):
        save_file(tensors, path)
    assert "warning" not in allreduce(*paths, "-o", "sum.safetensors").stderr
    total = load_file(tmp_path / "sum.safetensors")
    assert total.keys() == original.keys()
    for name, result in total.items():
        parts = [tensors[name] for tensors in ranks]
        if result.dtype.kind == "i":
            assert result == sum(parts)
        else:
            assert_within_bound(result, parts)


class Marker:
    """Unpickling it creates a folder."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture
def files(tmp_path):
    data = np.arange(1000, dtype=np.float32)
    np.save(tmp_path / "good.npy", data)
    np.savez(tmp_path / "good.npz", w=data, b=data)
    save_file({"w": data, "b": data}, tmp_path / "good.safetensors")
    for suffix in ("npy", "npz", "safetensors"):
        (tmp_path / f"cut.{suffix}").write_bytes((tmp_path / f"good.{suffix}").read_bytes()[:-100])
    flipped = bytearray((tmp_path / "good.npz").read_bytes())
    flipped[2000] ^= 1
    (tmp_path / "flipped.npz").write_bytes(flipped)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "text.npy").write_text("1,2,3\n")
    np.save(tmp_path / "longer.npy", np.zeros(1001, np.float32))
    np.save(tmp_path / "double.npy", np.zeros(1000))
    np.save(tmp_path / "words.npy", np.array(["a"]))
    np.save(tmp_path / "pickle.npy", np.array([Marker()]))
    np.savez(tmp_path / "pickle.npz", w=np.array([Marker()]))
    np.savez(tmp_path / "fewer.npz", w=data)
    save_file({"w": data.astype(ml_dtypes.bfloat16)}, tmp_path / "bf16.safetensors")
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    (tmp_path / "out.npz").write_text("earlier output")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("good.npy absent.npy -o out.npz", "absent.npy: No such file"),
        ("good.npy . -o out.npz", ".: not a regular file"),
        ("good.npy cut.npy -o out.npz", "cut.npy: truncated"),
        ("good.npz cut.npz -o out.npz", "cut.npz: truncated"),
        ("good.npz cut.safetensors -o out.npz", "cut.safetensors: truncated"),
        ("good.npz flipped.npz -o out.npz", "flipped.npz: tensor 'w': truncated, damaged"),
        ("good.npy empty.npy -o out.npz", "empty.npy: the file is empty"),
        ("good.npy text.npy -o out.npz", "text.npy: not a .npy"),
        ("good.npy longer.npy -o out.npz", "longer.npy: holds float32 of shape (1001,), but good"),
        ("good.npy double.npy -o out.npz", "double.npy: holds float64"),
        ("words.npy words.npy -o out.npz", "words.npy: holds <U1"),
        ("good.npy pickle.npy -o out.npz", "pickle.npy: holds pickled"),
        ("good.npz pickle.npz -o out.npz", "pickle.npz: tensor 'w': holds pickled"),
        ("good.npz model.pt -o out.npz", "model.pt: a zip file, but not .npz"),
        ("good.safetensors fewer.npz -o out.npz", "fewer.npz: lacks the tensor 'b'"),
        ("fewer.npz good.npz -o out.npz", "good.npz: has a tensor 'b'"),
        ("bf16.safetensors -o out.npz", "only .safetensors can hold bfloat16"),
        ("good.npz -o out.npy", "out.npy: .npy holds one tensor"),
        ("good.npy -o out.txt", "out.txt: the output's name must end"),
        ("good.npy -o absent/out.npy", "absent/out.npy: cannot write"),
        pytest.param("good.npy " * 33 + "-o out.npz", "at most 32", id="33 files"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(cli, files, dead_address, line, message):
    before = {path: path.read_bytes() for path in cli.folder.iterdir()}
    done = cli("allreduce", *line.split(), status=2, NETSUM_CONTROLLER=dead_address)
    assert message in done.stderr
    assert {path: path.read_bytes() for path in cli.folder.iterdir()} == before


def test_an_interrupted_job_leaves_the_earlier_output(cli, files):
    before = sorted(os.listdir(cli.folder))
    launcher = cli.start("allreduce", "good.npz", "good.npz", "-o", "out.npz", "--loss", "100%")
    until(lambda: list(cli.folder.glob("registry/*.json")))
    launcher.terminate()
    assert launcher.wait(30) == 143
    assert (cli.folder / "out.npz").read_text() == "earlier output"
    assert sorted(os.listdir(cli.folder)) == sorted([*before, "registry"])
