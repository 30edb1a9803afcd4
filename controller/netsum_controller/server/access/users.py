"""The users of this machine whom a controller on loopback lets in."""

import grp
import os
import pwd
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from netsum_controller.errors import InvalidError
from netsum_controller.server.access.rights import Rights
from netsum_os.users import Callers, Endpoint, owners, user_name

EVERYONE = "all"


class StrangerError(PermissionError):
    """A user who is not let in."""

    def __init__(self, actor: str, message: str) -> None:
        super().__init__(message)
        self.actor = actor


def checked_guests(given: Sequence[str] | None, earlier: Sequence[str]) -> tuple[str, ...]:
    """The list of guests, once its names are known to exist.

    Each is a user's name or number, @GROUP, or all. None means those of the last start.
    """
    if given is None:
        return tuple(earlier)
    for name in given:
        try:
            if name.startswith("@"):
                grp.getgrnam(name[1:])
            elif name != EVERYONE and not name.isdecimal():
                pwd.getpwnam(name)
        except (KeyError, ValueError):
            kind = "group" if name.startswith("@") else "user"
            raise InvalidError(f"this machine has no {kind} {name.removeprefix('@')!r}") from None
    return tuple(given)


def _names(user: int) -> set[str]:
    """All by which a list of guests can mean the user."""
    names = {EVERYONE, str(user)}
    with suppress(KeyError):
        entry = pwd.getpwuid(user)
        names.add(entry.pw_name)
        for group in os.getgrouplist(entry.pw_name, entry.pw_gid):
            with suppress(KeyError):
                names.add(f"@{grp.getgrgid(group).gr_name}")
    return names


class Users:
    """The callers on loopback. Owners may do everything, and guests what they are listed for."""

    def __init__(self, jobs: Sequence[str], viewers: Sequence[str]) -> None:
        self._jobs, self._viewers = jobs, viewers
        self._callers = Callers()
        # Looking a user up may ask a server, so it is done once for each who is let in.
        self._known = {user: Rights(f"user {user_name(user)}", operator=True) for user in owners()}

    def close(self) -> None:
        self._callers.close()

    def rights(self, client: Endpoint, hosts: Iterable[str], port: int) -> Rights:
        """The caller's rights. Raises StrangerError, with words for them, if there are none."""
        user = self._callers.user(client, hosts, port)
        if user is None:
            raise StrangerError(
                "an unknown user",
                "the controller answers only the user who started it, and the kernel does not "
                "tell it who is calling. Its owner can use tokens instead, with --tls",
            )
        if user not in self._known:
            name, names = user_name(user), _names(user)
            runs, views = (not names.isdisjoint(each) for each in (self._jobs, self._viewers))
            if not (runs or views):
                raise StrangerError(
                    f"user {name}",
                    "the controller answers only the user who started it. They can let you in "
                    f"with --allow-jobs {name} or --allow-viewers {name}",
                )
            rights = Rights(f"user {name}", viewer=views)
            guest = replace(rights, team=name, prefix=f"{name}:", jobs=("*",))
            self._known[user] = guest if runs else rights
        return self._known[user]
