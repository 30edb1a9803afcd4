"""The cycle collector may free a queue of calls while cffi holds its lock."""

from unittest import mock

from netsum.collectives import queue


def test_freeing_a_queue_looks_nothing_up():
    with mock.patch.object(queue, "lib") as library:
        destructor = queue._destructor()
    destructor("a queue")
    library.ns_queue_free.assert_called_once_with("a queue")
