"""Ctrl-C ends the waits that PyTorch makes for netsum in C++."""

import pytest
from hostlib.faults.test_ctrl_c import AT_ONCE

WAITS = ["backward", "backward in shared memory", "future", "gloo"]
PEERS = ["backward's peer", "backward's peer in shared memory", "future's peer", "gloo's peer"]
WAITS += ["blocking in shared memory"]
PEERS += ["blocking's peer in shared memory"]


@pytest.mark.parametrize("scene", [*WAITS, "rendezvous of rank 0", "rendezvous of rank 1"])
def test_it_ends_the_wait(scenes, scene):
    assert scenes[scene][0]["seconds"] < AT_ONCE
    assert scenes[scene][0]["raised"] == "KeyboardInterrupt"


@pytest.mark.parametrize("scene", PEERS)
def test_the_peer_is_told(scenes, scene):
    assert "rank 0 failed or was interrupted" in scenes[scene][0]["error"]


@pytest.mark.parametrize("rank", [0, 1])
def test_what_a_handler_raises_gets_through_ddp_and_the_group_goes_on(scenes, rank):
    facts = scenes[f"last moment of rank {rank}"][0]
    assert (facts["raised"], facts["total"]) == (["KeyboardInterrupt", "SystemExit"], 2)


def test_a_handler_of_the_users_lets_the_call_finish(scenes):
    assert scenes["handled"][0]["total"] == 2
