"""A guard that catches hardware faults in a PyTorch training loop, and undoes them.

docs/training.md is the guide.
"""

from netsum.torch.guard.alarms import Alarm, FaultError
from netsum.torch.guard.injector import Fault, Injector
from netsum.torch.guard.loop import Guard

__all__ = ["Alarm", "Fault", "FaultError", "Guard", "Injector"]
