"""Faults that are injected into registers."""

import pytest
from softswitch.programs import Program, assign, call, pack


def swapper():
    """Stores a frame's value in a cell, and returns what the cell held."""
    program = Program(index=8, value=24, held=24)
    cells = program.register("cells", 24, 4)
    return program.ingress(
        call("register_read", "h.held", cells, "h.index"),
        call("register_write", cells, "h.index", "h.value"),
        assign("std.egress_spec", 1),
    ).device()


def swap(device, index, value):
    ((_, frame),) = device.process(0, pack((8, 24, 24), (index, value, 0)))
    return int.from_bytes(frame[-3:], "big")


def test_a_flip_changes_one_bit_once():
    device = swapper()
    swap(device, 2, 0x123456)
    device.flip("cells", 2, 20)
    assert device.registers("cells") == [0, 0, 0x023456, 0]
    assert [swap(device, 2, 7), swap(device, 2, 0)] == [0x023456, 7]


def test_stuck_bits_outlast_writes_until_they_are_freed():
    device = swapper()
    device.stick("cells", 1, 0xABCDEF)
    device.stick("cells", 2, 0x000100, mask=0x000101)
    for index in range(4):
        swap(device, index, 0x55)
    assert [swap(device, index, 0) for index in range(4)] == [0x55, 0xABCDEF, 0x154, 0x55]
    device.unstick()
    assert [swap(device, 1, 9), swap(device, 1, 0)] == [0xABCDEF, 9]


def test_a_fault_outside_the_register_is_refused():
    device = swapper()
    with pytest.raises(ValueError, match="cells 0 to 3"):
        device.flip("cells", 4, 0)
    with pytest.raises(ValueError, match="bits 0 to 23"):
        device.flip("cells", 0, 24)
    for value in (-1, 1 << 24):
        with pytest.raises(ValueError, match="24 bits"):
            device.stick("cells", 0, value)
