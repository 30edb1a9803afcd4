"""Ordinary hosts on a bridge. netsum_testbed.lan has what they can do."""

from contextlib import contextmanager

from support.namespaces import entered
from support.needs import require

from netsum_testbed import LinkSettings, requirements
from netsum_testbed.lan import Lan


@contextmanager
def lan(count, networks=1, **link):
    """Such as lan(4, rate="200mbit"). Skips where the machine cannot make one."""
    require(*requirements.lan_programs(), *requirements.kernel())
    with Lan(count, LinkSettings(**link), networks) as made:
        yield made


@contextmanager
def inside(host):
    """Sockets, threads and processes that this thread makes meanwhile stay on the host."""
    with open(host.namespace) as namespace, entered(namespace.fileno()):
        yield
