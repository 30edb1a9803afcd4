"""The releases of PyTorch that the backend runs on.

It stands on private parts of PyTorch, which change from one release to the next. `make
test-pytorch` runs the tests on the oldest and the newest.
"""

import torch

from netsum.errors import Error
from netsum.settings import variable

OLDEST, NEWEST = "2.5", "2.14"


def _numbers(release: str) -> list[int]:
    return [int(number) for number in release.split(".")[:2]]


def is_before(release: str) -> bool:
    """Whether this PyTorch is older than a release such as "2.7"."""
    return _numbers(torch.__version__) < _numbers(release)


def check() -> None:
    """Raises Error for another release, unless it is a newer one that the user has named.

    Patches, nightly builds and vendors' builds count as the release whose number they bear.
    """
    version = str(torch.__version__)
    release = ".".join(version.split(".")[:2])
    refusal = f"netsum runs on PyTorch {OLDEST} to {NEWEST}, and this is {version}"
    if is_before(OLDEST):
        raise Error(f'{refusal}: upgrade PyTorch, or use "gloo"')
    if _numbers(release) > _numbers(NEWEST) and variable("NETSUM_UNTESTED_TORCH") != release:
        raise Error(
            f"{refusal}: upgrade netsum, or set NETSUM_UNTESTED_TORCH={release} on every rank to "
            "try it untested"
        )
