"""Groups that take the names, and the store, of groups that were destroyed."""


def test_groups_are_destroyed_and_made_again_with_either_rank_late(python):
    done = python("-m", "netsum_cli", "run", "-n", 2, "--", "again.py")
    assert done.stdout.count("lived") == 2
