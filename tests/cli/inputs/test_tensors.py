"""Tensor files that other tools write, and files that only look like them."""

import gzip
import io
import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

from netsum_cli.errors import UsageError
from netsum_cli.launch import tensor_files

DATA = np.arange(6, dtype=np.float32).reshape(2, 3)
FLOAT8 = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in members:
            archive.writestr(f"{name}.npy", npy(array))
    return file.getvalue()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mes données"


def test_each_tensor_of_an_archive_is_its_own_in_any_order(path):
    path.write_bytes(npz(("w", np.asfortranarray(DATA, ">f4")), ("w.npy", DATA + 1)))
    with tensor_files.open_tensors(path) as file:
        assert file.load("w").tobytes() == DATA.tobytes()
        assert file.load("w.npy").tobytes() == (DATA + 1).tobytes()


REFUSED = {
    "pickled Python objects": lambda: pickle.dumps({"w": [1.0]}),
    "unpack it first": lambda: gzip.compress(npy(DATA)),
    "git lfs pull": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "several arrays": lambda: npy(DATA) * 2,
    "two tensors named 'w'": lambda: npz(("w", DATA), ("w", DATA)),
    "Save bfloat16 as .safetensors": lambda: npy(DATA.astype(ml_dtypes.bfloat16)),
    "only bool, integers": lambda: len(FLOAT8).to_bytes(8, "little") + FLOAT8 + b"\0",
    "more than this machine's memory": lambda: npz(("w", np.zeros(1000))),
}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(path, monkeypatch, message):
    monkeypatch.setattr(tensor_files, "memory_bytes", lambda: 4000)
    path.write_bytes(REFUSED[message]())
    with pytest.raises(UsageError, match=f"données: .*{message}"):
        tensor_files.common_layouts([path])


def test_a_name_that_would_damage_the_output(path):
    path.write_bytes(npz(("__metadata__", DATA)))
    layouts = tensor_files.common_layouts([path])
    with pytest.raises(UsageError, match="__metadata__"):
        tensor_files.check_output(path.with_suffix(".safetensors"), layouts)
