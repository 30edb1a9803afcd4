import os

SWEEPS = {"sweep_seed": "50", "rack_seed": "10", "bound_seed": "10", "root_seed": "16"}


def pytest_generate_tests(metafunc):
    """NETSUM_SEEDS=N runs N random scenarios of each kind, and A:B those from A up to B."""
    for name in SWEEPS.keys() & metafunc.fixturenames:
        bounds = os.environ.get("NETSUM_SEEDS", SWEEPS[name]).split(":")
        metafunc.parametrize(name, range(*map(int, bounds)))
