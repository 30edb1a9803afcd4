"""Peak memory beyond the tensor in each worker, as a share of the tensor.

netsum run -n 2 -- python benchmarks/memory.py [SIZE]
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import netsum
from netsum_protocol.units import parse_size

TARGET = 64e6 / 1e9


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def main() -> None:
    size = parse_size(sys.argv[1] if len(sys.argv) > 1 else "1GB")
    join = netsum.join  # loads the library, which the interpreter's own size includes
    interpreter = resident("VmRSS")
    memory = np.ones(size // 4, np.float32)
    tensors: dict[str, NDArray[Any]] = {
        "float32": memory,
        "strided": memory[::-1],
        "int64": memory.view(np.int64),
    }
    with join(timeout=600) as group:
        for name, tensor in tensors.items():
            tensor[...] = group.rank + 1
            group.all_reduce(tensor)
            extra = resident("VmHWM") - interpreter - memory.nbytes
            assert tensor.min() == tensor.max() == sum(range(group.world_size + 1))
            print(
                f"rank {group.rank}, {name}: {extra / 1e6:.0f} MB beyond the tensor and the "
                f"interpreter's {interpreter / 1e6:.0f} MB, {extra / size:.1%} of the tensor "
                f"(target at 1 GB: {TARGET:.1%})"
            )


if __name__ == "__main__":
    main()
