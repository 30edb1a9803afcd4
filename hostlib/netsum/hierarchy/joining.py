"""Joins at a controller, which says whether the ranks enter the switch one by one or by hosts."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netsum.control.lease import Lease
from netsum.errors import AdmissionError, Error
from netsum.hierarchy.hosts import Hosts, this_host
from netsum.hierarchy.reductions import precision_between
from netsum.hierarchy.session import HierarchicalSession
from netsum.hierarchy.stages import GRACE_SECONDS
from netsum.hierarchy.uplink import Uplink
from netsum.local import Listener, meet
from netsum.local.library import MOST_RANKS
from netsum.session.backend import Backend
from netsum.session.endpoint import Endpoint
from netsum.session.failures import FailureReporter, forget_last_job
from netsum.session.local import LocalSession
from netsum.session.session import Session
from netsum.session.transport import Transport
from netsum.settings import Identity, JoinOptions
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb


def join(
    who: Identity, lease: Lease, options: JoinOptions, precision: str, loss_bound: float
) -> Backend:
    """Returns once every rank has joined. The lease is closed if that fails."""
    forget_last_job()
    with contextlib.ExitStack() as undo, Listener() as listener, contextlib.ExitStack() as lent:

        def place(ip: str) -> pb.Place:
            host = this_host(ip)
            return pb.Place(host=host, socket_name=listener.address, hierarchy=options.hierarchy)

        own = Endpoint(who, lease, options, place=place)
        undo.callback(own.close)
        _check_wishes(who, own.places)
        if own.engine:
            session = Session(Transport(own), options, precision, loss_bound)
            undo.pop_all()
            return session
        if own.loan:
            lent.enter_context(own.loan.kept())
        undo.close()
        hosts = Hosts([place.host for place in own.places], who.rank)
        _check_hosts(who, hosts)
        here = replace(who, rank=hosts.local.index(who.rank), world_size=len(hosts.local))
        leader = listener if hosts.leads else own.places[hosts.local[0]].socket_name
        local = meet(here, leader, own.seconds_left, names=hosts.local)
        local.timeout = options.timeout
        if hosts.count == 1:
            return LocalSession(local)
        undo.callback(local.close)
        uplink, precision = None, precision_between(hosts, precision)
        if hosts.leads:
            try:
                left = replace(options, timeout=own.seconds_left)
                uplink = _join_hosts(who, hosts, lease, left, precision)
            except Error as error:
                local.relay(error)
                raise
            undo.callback(uplink.session.close)
        number = np.array([uplink.session.transport.endpoint.job_number if uplink else 0], np.int64)
        local.run("broadcast", [number], [number], deadline=own.deadline + GRACE_SECONDS)
        reporter = FailureReporter(who, lease, int(number[0]))
        backend = HierarchicalSession(who, hosts, local, uplink, precision, reporter)
        undo.pop_all()
        return backend


def _join_hosts(
    who: Identity, hosts: Hosts, met: Lease, options: JoinOptions, precision: str
) -> Uplink:
    """The leaders form a group of their own, with a rank for each host."""
    host = replace(
        who,
        group=f"{who.group}/hosts",
        rank=hosts.host,
        world_size=hosts.count,
        stands_for=who.world_size,
    )
    try:
        endpoint = Endpoint(host, met.another(host), options)
    except Error as error:
        detail = str(error).removeprefix(f"{host}: ")
        raise type(error)(f"{who}: {detail}, in the group whose ranks are its hosts") from None
    return Uplink(who, hosts, Session(Transport(endpoint), options, precision, 0.0), precision)


def _check_wishes(who: Identity, places: Sequence[pb.Place]) -> None:
    """Every rank has the same places, and so raises the same AdmissionError."""
    wishes: dict[str, list[int]] = {}
    for rank, place in enumerate(places):
        wishes.setdefault(place.hierarchy or "off", []).append(rank)
    if "on" in wishes and "off" in wishes:
        raise AdmissionError(
            f"{who}: hierarchy is on for {name_ranks(wishes['on'])}, "
            f"and off for {name_ranks(wishes['off'])}"
        )


def _check_hosts(who: Identity, hosts: Hosts) -> None:
    """The other hosts would otherwise wait for one whose ranks cannot meet."""
    if hosts.fullest > MOST_RANKS:
        raise AdmissionError(
            f"{who}: a host has at most {MOST_RANKS} ranks of a group, not {hosts.fullest}"
        )
