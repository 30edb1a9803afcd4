"""Checks what the testbed needs of this machine, and gives the fix for all that is missing.
Exits with 1 if the testbed cannot run."""

import argparse

from netsum_cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def execute(args: argparse.Namespace) -> int:
    from netsum_testbed import requirements

    needed = requirements.needed()
    for checks, absent in ((needed, "MISSING"), (requirements.optional(), "optional")):
        for check in checks:
            verdict, fix = ("ok", "") if check.passed else (absent, f": {check.fix}")
            print(f"{verdict:10}{check.name}{fix}")
    if not all(check.passed for check in needed):
        raise CommandError("the testbed cannot run here yet. `netsum run` needs none of this")
    print("The testbed can run here.")
    return 0
