"""Lists, explains or changes the jobs on a running fabric."""

import argparse
import json
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_all_switches, add_json
from netsum_cli.display.descriptions import end_time, job_state, state_and_trouble
from netsum_cli.display.switches import share_table
from netsum_cli.display.tables import format_table, printable, switch_share
from netsum_cli.errors import say
from netsum_cli.operator.changes import add_dry_run, add_pairs, given_pairs, report
from netsum_cli.operator.connection import add_controller_option, connect, find_controller
from netsum_protocol.launches import base_name
from netsum_protocol.units import folded, format_settings

if TYPE_CHECKING:
    from netsum.control.client import Client, JobChange, JobDetail, JobStatus

EVENTS_SHOWN = 10
_KEYS = "weight, priority, min_slots or max_slots; the value `default` resets one"


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, action, meaning in (
        ("list", _list, "running, waiting and recent jobs"),
        ("show", _show, "explain a running or recent job"),
        ("set", _set, "change a job's weight, priority or slots, now and for its later runs"),
        ("evict", _evict, "take its slots away: it goes on through its reducers"),
        ("restore", _restore, "give an evicted job its slots back"),
    ):
        subparser = actions.add_parser(name, help=meaning, description=meaning)
        if action is not _list:
            subparser.add_argument("name", metavar="NAME")
        if action is _show:
            add_all_switches(subparser)
        if action is _set:
            add_pairs(subparser, "+", _KEYS)
        if action not in (_list, _show):
            add_dry_run(subparser)
        add_controller_option(subparser)
        add_json(subparser)
        subparser.set_defaults(action=action)


def _list(client: "Client", args: argparse.Namespace) -> str:
    status = client.status()
    if args.json:
        return json.dumps([asdict(job) for job in status.jobs], indent=2)

    def row(job: "JobStatus") -> tuple[str | int, ...]:
        share = switch_share(job.switch_chunks, job.reducer_chunks)
        weight = f"{job.settings.weight:g}"
        figures = job.world_size, weight, job.slots, job.priority, share
        return job.name, job.team or "-", *figures, end_time(job), state_and_trouble(job)

    rows = [*map(row, status.jobs)]
    rows += [(waiting.job, "-", *[""] * 5, "-", waiting.reason) for waiting in status.waiting]
    rows += map(row, reversed(status.recent))
    header = ("job", "team", "ranks", "weight", "slots", "priority", "in switch", "ended", "state")
    table = format_table(header, rows, "<<>>>>><<", ("team", "ended")) if rows else "no jobs"
    stored = [(each.job, format_settings(asdict(each.settings))) for each in status.stored_settings]
    return (
        f"{table}\n\n{format_table(('job', 'stored settings'), stored, '<<')}" if stored else table
    )


def _facts(detail: "JobDetail") -> dict[str, str]:
    job = detail.job
    winners = sorted(detail.preempted_by.items(), key=lambda pair: -pair[1])
    by = ", ".join(f"{'itself' if name == job.name else name} ({n:,})" for name, n in winners)
    borrowed = f" and {job.borrowed:,} to borrow" if job.borrowed else ""
    hints = " ".join(f"{key}={value:.4g}" for key, value in asdict(detail.hints).items() if value)
    facts = {
        "job": job.name,
        "team": job.team,
        "state": f"{job_state(job)}, after {job.seconds:,.1f} s",
        "verdict": job.verdict.text or "none yet",
        "ended": "" if job.ended is None else end_time(job),
        "settings": format_settings(asdict(job.settings)),
        "hints": hints or "none",
        "slots": f"{job.slots:,}{borrowed}, at priority {job.priority}, with window {job.window:,}",
        "in switch": f"{switch_share(job.switch_chunks, job.reducer_chunks)}: "
        f"{job.switch_chunks:,} chunks, and {job.reducer_chunks:,} by reducers",
        "preempted": f"{job.preempted:,} partial sums" + (f", by {by}" if by else ""),
    }
    if not (job.slots or job.borrowed):
        facts["slots"] = "none" if job.groups else "given back"
    return {key: text for key, text in facts.items() if text}


def _show(client: "Client", args: argparse.Namespace) -> str:
    detail = client.job(args.name)
    if args.json:
        return json.dumps(asdict(detail), indent=2)
    facts = "\n".join(f"{key:<11}{printable(text)}" for key, text in _facts(detail).items())
    header = ("group", "rank", "host", "retransmits", "waited for")
    rows = [
        (rank.group, rank.rank, rank.host, rank.retransmits, f"{rank.waited_for_seconds:.2f} s")
        for rank in detail.ranks
    ]
    first = 0 if any(rank.group for rank in detail.ranks) else 1
    ranks = format_table(header[first:], [row[first:] for row in rows], "<><>>"[first:])
    log = "\n".join(
        f"{time.strftime('%H:%M:%S', time.localtime(event.time))}  {printable(event.text)}"
        for event in detail.events[-EVENTS_SHOWN:]
    )
    switches = share_table(detail.switches, args.most_switches)
    return "\n\n".join(filter(None, (facts, ranks, switches, log)))


def _changed(change: "JobChange", args: argparse.Namespace) -> str:
    evicted = " (evicted)" if change.evicted else ""
    settings = format_settings(asdict(change.settings))
    return report(change, f"{printable(args.name)} {settings}{evicted}", args)


def _set(client: "Client", args: argparse.Namespace) -> str:
    args.pairs = [(folded(key), value) for key, value in args.pairs]
    change = client.update_job(args.name, given_pairs(args), args.dry_run)
    if not any(args.name in (share.job, base_name(share.job)) for share in change.shares):
        say(f"no job named {args.name!r} is running, so this is for its next run")
    return _changed(change, args)


def _evict(client: "Client", args: argparse.Namespace) -> str:
    return _changed(client.evict_job(args.name, args.dry_run), args)


def _restore(client: "Client", args: argparse.Namespace) -> str:
    return _changed(client.restore_job(args.name, args.dry_run), args)


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        print(args.action(client, args))
    return 0
