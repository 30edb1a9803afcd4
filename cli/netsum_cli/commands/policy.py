"""Lists, shows or changes the policy that shares a running fabric's slots."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_json
from netsum_cli.display.tables import format_table
from netsum_cli.operator.changes import add_dry_run, add_pairs, given_pairs, report
from netsum_cli.operator.connection import add_controller_option, connect, find_controller

if TYPE_CHECKING:
    from netsum.control.client import Client, Policy, PolicyChange


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="the loaded policies and their parameters")
    getting = actions.add_parser("get", help="the policy in force")
    setting = actions.add_parser("set", help="change the policy while jobs run")
    setting.add_argument("name", metavar="NAME")
    add_pairs(setting, "*", "parameters; those left out take their defaults")
    tuning = actions.add_parser("tune", help="change some parameters, and keep the others")
    add_pairs(tuning, "+", "parameters; the value `default` resets one")
    reloading = actions.add_parser("reload", help="read the controller's policy file again")
    changes = ((setting, _set), (tuning, _tune), (reloading, _reload))
    for subparser, _ in changes:
        add_dry_run(subparser)
    for subparser, action in ((listing, _list), (getting, _get), *changes):
        add_controller_option(subparser)
        add_json(subparser)
        subparser.set_defaults(action=action)


def _spell(policy: "Policy") -> str:
    """As `netsum policy set` takes it."""
    return " ".join([policy.name, *(f"{key}={value}" for key, value in policy.parameters.items())])


def _list(client: "Client", args: argparse.Namespace) -> str:
    policies = client.policies()
    if args.json:
        return json.dumps([asdict(policy) for policy in policies], indent=2)
    rows = []
    for policy in policies:
        rows.append((policy.name, policy.description))
        rows += [(f"  {item.name}={item.default}", item.description) for item in policy.parameters]
    return format_table(("policy and defaults", "meaning"), rows, "<<")


def _get(client: "Client", args: argparse.Namespace) -> str:
    policy = client.get_policy()
    return json.dumps(asdict(policy), indent=2) if args.json else _spell(policy)


def _set(client: "Client", args: argparse.Namespace) -> str:
    return _changed(client.set_policy(args.name, given_pairs(args), args.dry_run), args)


def _tune(client: "Client", args: argparse.Namespace) -> str:
    return _changed(client.tune_policy(given_pairs(args), args.dry_run), args)


def _reload(client: "Client", args: argparse.Namespace) -> str:
    return _changed(client.reload_policy(args.dry_run), args)


def _changed(change: "PolicyChange", args: argparse.Namespace) -> str:
    return report(change, _spell(change.policy), args)


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        print(args.action(client, args))
    return 0
