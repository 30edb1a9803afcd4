import os


def pytest_generate_tests(metafunc):
    """NETSUM_SEEDS=N runs N random scenarios, and NETSUM_SEEDS=A:B those from A up to B."""
    if "sweep_seed" in metafunc.fixturenames:
        bounds = os.environ.get("NETSUM_SEEDS", "50").split(":")
        metafunc.parametrize("sweep_seed", range(*map(int, bounds)))
