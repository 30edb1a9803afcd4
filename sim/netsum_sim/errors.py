"""The simulator's errors."""


class ScenarioError(ValueError):
    """The scenario, or what is asked of it, cannot be used. Nothing has run."""


class SimulationError(Exception):
    """A job failed, got a wrong sum, or did not end."""


class UnfinishedError(SimulationError):
    """The jobs were still running at the limit."""
