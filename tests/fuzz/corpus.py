"""The committed inputs. A target's are one file: a line of hexadecimal each, compressed."""

import lzma
from pathlib import Path

FOLDER = Path(__file__).parent / "corpus"


def load(name):
    path = FOLDER / f"{name}.xz"
    lines = lzma.decompress(path.read_bytes()).decode().split() if path.exists() else []
    return [bytes.fromhex(line) for line in lines]


def save(name, inputs):
    FOLDER.mkdir(exist_ok=True)
    text = "\n".join(sorted(each.hex() for each in inputs))
    (FOLDER / f"{name}.xz").write_bytes(lzma.compress(text.encode()))
