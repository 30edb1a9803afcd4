"""A PyTorch script's exception is its job's failure."""

from support.ranks import fabric

import netsum


def test_the_rank_that_raised_is_named_whether_or_not_it_destroys_its_group(python, tmp_path):
    with fabric() as address, netsum.Client(address) as client:
        python("raising.py", tmp_path, NETSUM_CONTROLLER=address)
        found = {name: client.job(name).job.failure for name in ("train", "tidy", "handled")}
        killed = client.job("killed").job.verdict
    assert killed.rank == 2 and killed.text.startswith("rank 2 was lost: in group ")
    raised = "rank 1: ValueError: no data"
    assert found == {"train": raised, "tidy": raised, "handled": ""}
