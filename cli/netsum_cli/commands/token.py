"""Makes, lists and revokes the tokens of a controller that runs with --tls. Run it on that
controller's machine. Changes apply at once, with no restart."""

import argparse
from typing import TYPE_CHECKING

from netsum_cli.display.tables import format_table
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric.serving import folder, usual_tls_folder

if TYPE_CHECKING:
    from netsum_controller.server.access.tokens import Role, Tokens


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    creating = actions.add_parser("create", help="print a new token, by default an operator's")
    creating.add_argument(
        "--team", metavar="NAME", help="one that runs and sees this team's jobs, named TEAM:JOB"
    )
    role = creating.add_mutually_exclusive_group()
    role.add_argument(
        "--job",
        action="append",
        default=[],
        metavar="NAME",
        help="one that only runs and sees this job; may be repeated, or a pattern such as 'red-*'",
    )
    role.add_argument("--viewer", action="store_true", help="one that sees all and changes nothing")
    role.add_argument("--lender", action="store_true", help="one that only lends a spare switch")
    listing = actions.add_parser("list", help="the tokens' ids, and what each allows")
    listing.add_argument("--revoked", action="store_true", help="those that have been revoked")
    revoking = actions.add_parser("revoke", help="end a token, and the jobs that run with it")
    which = revoking.add_mutually_exclusive_group(required=True)
    which.add_argument("id", nargs="?", metavar="ID", help="as `netsum token list` shows it")
    which.add_argument("--team", metavar="NAME", help="every token of this team")
    for subparser, action in ((creating, _create), (listing, _list), (revoking, _revoke)):
        subparser.add_argument(
            "--tls",
            type=folder,
            default=usual_tls_folder(),
            metavar="DIR",
            help="the controller's TLS folder (default: ~/.config/netsum/tls)",
        )
        subparser.set_defaults(action=action)


def _create(tokens: "Tokens", args: argparse.Namespace) -> None:
    role: Role = "job" if args.job or args.team is not None else "operator"
    role = "viewer" if args.viewer else "lender" if args.lender else role
    token, grant = tokens.create(role, *args.job, team=args.team)
    print(token)
    say(
        f"made {grant} for the controller with --tls {args.tls}. "
        "Put it in NETSUM_TOKEN; it cannot be shown again"
    )


def _list(tokens: "Tokens", args: argparse.Namespace) -> None:
    if not args.tls.is_dir():
        raise UsageError(f"{args.tls}: no such folder")
    rows = [
        (g.id, g.role, g.team, ", ".join(g.names), f"{g.created:%Y-%m-%d %H:%M}")
        for g in tokens.grants(args.revoked)
    ]
    print(format_table(("id", "role", "team", "jobs", "created (UTC)"), rows, "<<<<<"))


def _revoke(tokens: "Tokens", args: argparse.Namespace) -> None:
    ids = [args.id]
    if args.team is not None:
        ids = [grant.id for grant in tokens.grants() if grant.team and grant.team == args.team]
    if not ids:
        raise UsageError(f"{args.tls} has no token of the team {args.team!r}")
    for each in ids:
        say(f"revoked {tokens.revoke(each)}")


def execute(args: argparse.Namespace) -> int:
    from netsum_controller import InvalidError
    from netsum_controller.server.access.tokens import Tokens

    try:
        args.action(Tokens(args.tls), args)
    except InvalidError as error:
        raise UsageError(str(error)) from None
    return 0
