"""The process group's methods that make a call, and what the tools say of each."""

from typing import NamedTuple


class Method(NamedTuple):
    """A method's call by Gloo's name for it, and which of its arguments hold the tensors."""

    call: str
    inputs: int | None
    outputs: int | None
    collective: bool = True
    plain: str = ""
    """For a method that PyTorch's groups lack, theirs that takes the same tensors."""


def _each(method: Method, *names: str) -> dict[str, Method]:
    return dict.fromkeys(names, method)


METHODS = {
    **_each(Method("all_reduce", 0, 0), "allreduce", "allreduce_coalesced"),
    "allreduce_quarter": Method("all_reduce", 0, 0, plain="allreduce"),
    **_each(
        Method("all_gather", 1, 0),
        "allgather",
        "allgather_coalesced",
        "all_gather_single",
        "all_gather_single_coalesced",
        "_allgather_base",
        "allgather_into_tensor_coalesced",
    ),
    **_each(
        Method("reduce_scatter", 1, 0),
        "reduce_scatter",
        "reduce_scatter_single",
        "reduce_scatter_single_coalesced",
        "_reduce_scatter_base",
        "reduce_scatter_tensor_coalesced",
    ),
    "reduce_scatter_quarter": Method("reduce_scatter", 1, 0, plain="_reduce_scatter_base"),
    **_each(Method("all_to_all", 1, 0), "alltoall", "all_to_all_single", "alltoall_base"),
    "reduce": Method("reduce", 0, 0),
    "broadcast": Method("broadcast", 0, 0),
    "gather": Method("gather", 1, 0),
    "scatter": Method("scatter", 1, 0),
    "barrier": Method("barrier", None, None),
    "send": Method("send", 0, 0, collective=False),
    "recv": Method("recv", 0, 0, collective=False),
    "recv_anysource": Method("recvAnySource", 0, 0, collective=False),
}
