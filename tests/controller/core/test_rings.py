import pytest

from netsum_controller.jobs.groups import default_ring


@pytest.mark.parametrize(("words", "ring"), [(2, 1024), (360, 1024), (2048, 128), (4095, 64)])
def test_large_chunks_get_a_shorter_ring(words, ring):
    assert default_ring(words) == ring
