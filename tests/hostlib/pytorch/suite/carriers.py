"""Holds a test that passed to the manual's table of what carries each call."""

from collections import Counter

PATHS = {"shared memory": "shared_memory_calls", "switch": "switch_calls"}
"""netsum's paths, each with its field of the statistics."""

_UNSUMMED = {"send", "recv", "gather", "scatter", "all_to_all", "monitored_barrier"}


def calls(ranks, field):
    return sum((Counter(rank[field]) for rank in ranks), Counter())


def _for_gloo(test, path):
    """The collectives that netsum hands to Gloo in this test."""
    handed = {"all_reduce"} if "sparse" in test.lower() else set()
    if path == "switch":
        handed |= _UNSUMMED | ({"all_reduce", "reduce"} if "product" in test else set())
    return handed


def fault(test, path, ranks):
    """Says why the pass proves nothing of this path, if that is so."""
    if (backends := {name for rank in ranks for name in rank["backends"]}) != {"netsum"}:
        return f"its groups' backends were {sorted(backends)}"
    if strays := calls(ranks, "gloo_calls").keys() - _for_gloo(test, path):
        return f"Gloo carried {sorted(strays)}"
    for other, field in PATHS.items():
        if other != path and (strays := calls(ranks, field)):
            return f"{sorted(strays)} took the other path"
    sums = calls(ranks, "switch_calls").keys() & {"all_reduce", "reduce", "reduce_scatter"}
    if sums and not any(rank["chunks"] for rank in ranks):
        return f"{sorted(sums)} sent no chunk to the switch"
    return ""
