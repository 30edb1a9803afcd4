"""netsum's errors as PyTorch's too, so that a handler written for either catches them."""

from collections.abc import Sequence

from torch.distributed import DistBackendError

from netsum import errors


class Error(errors.Error, DistBackendError): ...


class MismatchError(errors.MismatchError, Error): ...


class PeerLostError(errors.PeerLostError, Error): ...


class DeadlineError(errors.DeadlineError, Error):
    def __str__(self) -> str:
        """PyTorch has no class for a timeout, so programs look for that word, as its tests do."""
        return f"{super().__str__()}. A longer timeout helps only if the ranks are slow"


class AdmissionError(errors.AdmissionError, Error): ...


class CorruptionError(errors.CorruptionError, Error): ...


class ControllerError(errors.ControllerError, Error): ...


class PathError(errors.PathError, Error): ...


_KINDS = {kind.__bases__[0]: kind for kind in Error.__subclasses__()}


def translated(error: BaseException, global_ranks: Sequence[int] = ()) -> BaseException:
    """Returns a netsum error as the class here that is also PyTorch's, and any other as it is.

    global_ranks has each rank of a sub-group as the whole job numbers it.
    """
    if isinstance(error, Error) or not isinstance(error, errors.Error):
        return error
    message, ranks = str(error), getattr(error, "ranks", ())
    if ranks and global_ranks:
        ranks = tuple(global_ranks[rank] for rank in ranks)
        message += f" (global rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))})"
    kind = _KINDS.get(type(error), Error)
    return kind(message, ranks) if ranks else kind(message)
