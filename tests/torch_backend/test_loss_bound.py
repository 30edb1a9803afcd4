def test_only_gradients_use_the_loss_bound(python):
    done = python("-m", "netsum_cli", "run", "-n", 2, "--", "bounded.py", NETSUM_LOSS_BOUND="0.1")
    assert done.stdout.count("passed") == 2
