"""The ranks of a job with no controller set up a private fabric, or agree that they cannot."""

import contextlib
import secrets
from dataclasses import dataclass
from typing import Any

import netsum.hierarchy.joining  # noqa: F401  # The join's code loads while the fabric's does.
from netsum.control.client import Client
from netsum.errors import ControllerError
from netsum.torch.bootstrap.agreement import Agreement
from netsum.torch.bootstrap.private_fabric import PrivateFabric
from netsum.torch.bootstrap.rendezvous import JobConfig
from netsum.torch.bootstrap.udp_probe import UdpProbe
from netsum_protocol import interfaces, mtu
from netsum_protocol.channel import Credentials, token_digest

_START_SECONDS, _REACH_SECONDS = 30.0, 4.0
_PROBED_HOSTS = 16
"""Each host probes this many of those after it, so each is probed by as many."""
_BUILDS = [
    words
    for words in mtu.BUILD_WORDS
    if mtu.fitting(mtu.TUNNEL_MTU, mtu.BUILD_WORDS) <= words
    and mtu.needed(words) <= mtu.ETHERNET_MTU
]
"""Smaller packets are so much header that Gloo is faster."""


@dataclass(frozen=True)
class Access:
    """A private fabric's controller, and what lets this rank in."""

    controller: str
    credentials: Credentials


class NoFabricError(Exception):
    """Why the job has to do without a fabric. Every rank raises it alike."""


def provision(agreement: Agreement, job: JobConfig, fabric: PrivateFabric | None) -> Access:
    """Returns once a fabric serves, and every host reaches it and the others. Rank 0 has fabric.

    Each rank makes a token of its own, and only its digest goes through the store.
    """
    token, digests = secrets.token_urlsafe(32), list[str]()
    leads = job.leads(agreement.rank)

    def list_links(reports: list[Any]) -> Any:
        digests.extend(report.pop("digest") for report in reports)
        return _trouble(reports) or {"links": list(filter(None, reports))}

    def start(reports: list[Any]) -> Any:
        assert fabric and job.address
        if trouble := _trouble(reports):
            return trouble
        words = min(report["words"] for report in reports if report)
        seconds = min(_START_SECONDS, agreement.seconds_left / 2)
        try:
            address, authority = fabric.serve(job.address, words, job.name, digests, seconds)
        except ControllerError as error:
            return {"trouble": f"no private fabric could start: {error}"}
        return {"address": address, "authority": authority}

    with contextlib.ExitStack() as stack:
        link, probe = _open_link(agreement.rank, job, stack) if leads else ({}, None)
        links = _checked(
            agreement.decide("links", link | {"digest": token_digest(token)}, list_links)
        )
        found = _probe(probe, links["links"], link) if probe else {}
        served = _checked(agreement.decide("fabric", found, start))
    access = Access(served["address"], Credentials(token, served["authority"].encode()))
    if trouble := agreement.first_trouble("reach", _reach(access, job) if leads else ""):
        raise NoFabricError(trouble)
    return access


def _trouble(reports: list[Any]) -> Any:
    return next((report for report in reports if "trouble" in report), None)


def _checked(decision: Any) -> Any:
    if "trouble" in decision:
        raise NoFabricError(decision["trouble"])
    return decision


def _open_link(
    rank: int, job: JobConfig, stack: contextlib.ExitStack
) -> tuple[dict[str, Any], UdpProbe | None]:
    """What the other hosts need to know of this one's link, and the probe that answers there."""
    if not job.address or ":" in job.address:
        return {"trouble": f"rank {rank} has no IPv4 address on the job's network"}, None
    name = interfaces.holding(job.address)
    size = interfaces.mtu_of(name) if name else mtu.ETHERNET_MTU
    if size < mtu.needed(_BUILDS[0]):
        return {"trouble": f"the link of {job.address} has an MTU of only {size}"}, None
    try:
        probe = stack.enter_context(contextlib.closing(UdpProbe(job.address, job.token)))
    except OSError as error:
        return {"trouble": f"{job.address} may not use UDP: {error.strerror}"}, None
    return {"address": job.address, "port": probe.port, "mtu": size}, probe


def _probe(probe: UdpProbe, links: list[Any], mine: Any) -> dict[str, Any]:
    place, least = links.index(mine), min(link["mtu"] for link in links)
    builds = [words for words in _BUILDS if mtu.needed(words) <= least]
    after = [*links[place + 1 :], *links[:place]][:_PROBED_HOSTS]
    peers = [(link["address"], link["port"]) for link in after]
    words = probe.largest(peers, builds)
    if 0 in words:
        peer = peers[words.index(0)][0]
        return {"trouble": f"UDP is blocked between {mine['address']} and {peer}"}
    return {"words": min(words)}


def _reach(access: Access, job: JobConfig) -> str:
    """What keeps this host from the controller, or ""."""
    try:
        with Client(access.controller, access.credentials, timeout=_REACH_SECONDS) as client:
            client.get_policy()
    except ControllerError:
        return f"{job.address} cannot reach rank 0's TCP port at {access.controller}"
    return ""
