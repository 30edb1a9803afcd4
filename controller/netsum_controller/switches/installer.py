"""Brings the switch's tables to the wanted entries by writing only the difference."""

from collections.abc import Hashable
from itertools import groupby
from typing import Any

from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import WRITE_STEP, Entries, Key, Pipeline
from netsum_p4runtime import p4runtime

_BATCH = 1024


class Installer:
    """The entries that one switch should hold, and those that it does.

    Entries are wanted in sets, one for each owner, so a change costs only that owner's size.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._owned: dict[Hashable, Entries] = {}
        self._wanted: Entries = {}
        self._installed: Entries = {}
        self._dirty: set[Key] = set()
        self.in_sync = False
        """Whether the switch's entries are known. If not, the next flush reads them."""

    def want(self, owner: Hashable, entries: Entries) -> None:
        """Replaces an owner's entries. Nothing is written before flush."""
        if entries == self._owned.get(owner, {}):
            return
        for key in self._owned.pop(owner, {}):
            del self._wanted[key]
            self._dirty.add(key)
        if entries:
            self._owned[owner] = entries
            self._wanted.update(entries)
            self._dirty.update(entries)

    @property
    def behind(self) -> bool:
        return bool(self._dirty) or not self.in_sync

    def flush(self, switch: Switch) -> None:
        """Writes the difference.

        After a failure, what is wanted stays wanted, and the next flush tries again.
        """
        if not self.in_sync:
            self.load(dict(map(self._pipeline.decode, switch.read(self._pipeline.wildcards()))))
        self.in_sync = False
        for updates in self.changes():
            switch.write(updates)
        self.in_sync = True

    def load(self, found: Entries) -> None:
        """Takes all the entries that the switch was found to hold."""
        self._installed = found
        self._dirty = {*found, *self._wanted}
        self.in_sync = True

    def changes(self) -> list[list[Any]]:
        """The difference, as batches of Updates to write in turn. It counts as written."""
        changed = [k for k in self._dirty if self._wanted.get(k) != self._installed.get(k)]
        changed.sort(key=lambda key: (WRITE_STEP[key.table], key))
        kinds, update = p4runtime.Update, self._pipeline.update
        # Deletions go first, to make room, and backwards, to stop admitting before routes go.
        deletions = [(k, kinds.DELETE) for k in changed[::-1] if k not in self._wanted]
        others = [
            (k, kinds.MODIFY if k in self._installed else kinds.INSERT)
            for k in changed
            if k in self._wanted
        ]
        batches = []
        # A switch may apply one batch in any order, so each step is written on its own.
        for steps in (deletions, others):
            for _, step in groupby(steps, lambda each: WRITE_STEP[each[0].table]):
                updates = [update(kind, k, self._wanted.get(k)) for k, kind in step]
                batches += [updates[at : at + _BATCH] for at in range(0, len(updates), _BATCH)]
        for key in changed:
            if key in self._wanted:
                self._installed[key] = self._wanted[key]
            else:
                del self._installed[key]
        self._dirty.clear()
        return batches
