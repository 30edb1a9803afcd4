"""Lists the teams of a running fabric, or sets one's weight and limits."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_json
from netsum_cli.display.tables import format_table, printable
from netsum_cli.operator.changes import add_dry_run, add_pairs, given_pairs, report
from netsum_cli.operator.connection import add_controller_option, connect, find_controller
from netsum_protocol.units import folded, format_settings

if TYPE_CHECKING:
    from netsum.control.client import Client, Team

_KEYS = "weight, max_slots, max_groups or max_priority; the value `default` resets one"


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="the teams that have a job or a setting")
    setting = actions.add_parser("set", help="change a team's weight or limits, for good")
    setting.add_argument("name", metavar="NAME")
    add_pairs(setting, "+", _KEYS)
    add_dry_run(setting)
    for subparser, action in ((listing, _list), (setting, _set)):
        add_controller_option(subparser)
        add_json(subparser)
        subparser.set_defaults(action=action)


def _row(team: "Team") -> tuple[str | int, ...]:
    given = {key: value for key, value in asdict(team.settings).items() if value is not None}
    return team.name, team.jobs, team.groups, team.slots, format_settings(given) or "-"


def _list(client: "Client", args: argparse.Namespace) -> str:
    teams = client.status().teams
    if args.json:
        return json.dumps([asdict(team) for team in teams], indent=2)
    header = ("team", "jobs", "groups", "slots", "settings")
    return format_table(header, list(map(_row, teams)), "<>>><") if teams else "no teams"


def _set(client: "Client", args: argparse.Namespace) -> str:
    args.pairs = [(folded(key), value) for key, value in args.pairs]
    change = client.update_team(args.name, given_pairs(args), args.dry_run)
    settings = format_settings(asdict(change.settings))
    return report(change, f"{printable(args.name)} {settings}", args)


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        print(args.action(client, args))
    return 0
