"""The process inside a testbed's namespaces: Mininet, the switches and the controller."""

import contextlib
import os
import signal
import socket
import sys
from typing import Any
from urllib.parse import urlsplit

from netsum_cc import BuildError
from netsum_controller import Controller, Fabric, Pipeline, RefusedError
from netsum_controller.server.web.first_job import Deployment
from netsum_os.users import Callers
from netsum_protocol import wire
from netsum_testbed import network, sandbox
from netsum_testbed.channel import Channel
from netsum_testbed.equipment import Equipment
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import BMV2_MOST_WORDS, CONTROLLER_ON_HOSTS, Plan, cables, default_words
from netsum_testbed.prompt import Prompt
from netsum_testbed.relay import relay


def _check_words(plan: Plan, words: int) -> None:
    if plan.switch == "bmv2" and words > BMV2_MOST_WORDS:
        raise TestbedError(
            f"BMv2 can run at most {BMV2_MOST_WORDS} words a packet, and this build has {words}: "
            f"use --words {default_words(plan.switch)}, or --switch embedded"
        )
    needed = wire.IP_UDP_BYTES + wire.packet_bytes(words)
    for cable in cables(plan.topology):
        if cable.mtu < needed:
            raise TestbedError(
                f"link {cable.link} has an MTU of {cable.mtu}, and packets of {words} words need "
                f"{needed}: raise it, or use --words {default_words(plan.switch, plan.topology)}"
            )


def _start(
    plan: Plan, files: list[int], users: list[int], stack: contextlib.ExitStack
) -> Equipment:
    words = Pipeline.load(plan.files[1]).words
    _check_words(plan, words)
    if plan.pcap:
        plan.pcap.mkdir(parents=True, exist_ok=True)
    equipment = Equipment(plan, words, stack)
    configs = tuple(switch.config() for switch in equipment.switches.values())
    controller = Controller(
        Fabric(
            switches=configs,
            spraying=plan.spraying,
            layer_queues=plan.layer_queues,
            selective_dropping=plan.selective_dropping,
        ),
        policy=plan.policy,
        slots=plan.slots,
        ring=plan.ring,
        listen=CONTROLLER_ON_HOSTS,
        web="127.0.0.1:0",
        insecure=True,  # Only the management links and the relay lead to that address.
        deployment=Deployment(embedded_switch=True, testbed_hosts=plan.topology.hosts),
    )
    stack.enter_context(controller)
    page = urlsplit(controller.web_url or "").netloc
    servers = controller.address, page, *(config.address for config in configs)
    callers, listeners = Callers(files[0]), files[1:]
    for listener, server in zip(listeners, servers, strict=True):
        relay(socket.socket(fileno=listener), server, callers, users)
    return equipment


def _answer(equipment: Equipment, method: str, *arguments: Any) -> dict[str, Any]:
    try:
        return {"result": getattr(equipment, method)(*arguments)}
    except TestbedError as error:
        return {"error": str(error)}


def _serve(channel: Channel, stack: contextlib.ExitStack) -> None:
    message, files = channel.receive()
    plan = Plan.model_validate(message["plan"])
    try:
        equipment = _start(plan, files, message["owners"], stack)
    except (TestbedError, RefusedError, BuildError, OSError, ValueError) as error:
        channel.send({"error": f"cannot start the testbed: {error}"})
        return
    net = equipment.net
    namespaces = ["/proc/self/ns/user", *(f"/proc/{host.pid}/ns/net" for host in net.hosts)]
    # A socket's credentials give this process's id as the owner's namespace counts it.
    own = socket.socketpair()[0].detach()
    channel.send({}, [own, *(os.open(path, os.O_RDONLY) for path in namespaces)])
    while True:
        # Anything else is a late answer to a prompt that has closed.
        if "call" in (message := channel.receive()[0]):
            channel.send(_answer(equipment, *message["call"]))
        elif "prompt" in message:
            for host in net.hosts:
                network.export(host, message["prompt"])
            signal.signal(signal.SIGINT, signal.default_int_handler)
            prompt = Prompt(equipment, channel)
            signal.signal(signal.SIGINT, _ignore)
            channel.send({"refused": prompt.refused})


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, this is not passed on to the hosts' shells."""


def _ignore_signals() -> None:
    for number in sandbox.SIGNALS:
        signal.signal(number, _ignore)


def _leave(*_: object) -> None:
    _ignore_signals()
    sys.exit()


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    channel.socket.set_inheritable(False)
    _ignore_signals()
    signal.signal(signal.SIGTERM, _leave)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, sandbox.SIGNALS)
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.suppress(EOFError):
                _serve(channel, stack)
        finally:
            _ignore_signals()
