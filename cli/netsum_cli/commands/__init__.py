"""One module for each subcommand, with `configure(parser)` and `execute(args) -> exit status`.

A module is imported only when its subcommand is named, and it leaves gRPC, NumPy and the switch
until it executes, so that help and usage errors are instant.
"""

COMMANDS = {
    "run": "run a command as N workers of one job on this machine",
    "up": "run the embedded switch and the controller in the foreground",
    "switch": "lend this host to a controller's pool, or run the embedded switch alone",
    "controller": "run the controller alone, for a switch that is already running",
    "token": "make, list or revoke the tokens of a controller with TLS",
    "example": "be one rank of a small job, to try a fabric",
    "allreduce": "sum or average tensor files, one worker for each",
    "status": "show the policy, the slots and the jobs",
    "top": "show the slots and the jobs' rates, live",
    "log": "print the log of changes, refusals and failures",
    "policy": "list, show, set, tune or reload the policy that shares the slots",
    "team": "list the teams, or set a team's weight and limits",
    "job": "list, explain, tune, evict or restore jobs",
    "bench": "time all-reduce, alone or beside Gloo",
    "sim": "compare policies on a scenario, in simulated time",
    "testbed": "run hosts, a switch and the controller in Mininet",
    "doctor": "check what the testbed needs, and say how to get it",
}
