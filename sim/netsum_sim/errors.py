"""The simulator's errors."""


class ScenarioError(ValueError):
    """The scenario, or what is asked of it, cannot be used. Nothing has run."""


class SimulationError(Exception):
    """A job failed, got a wrong sum, or did not end."""


class UnfinishedError(SimulationError):
    """The jobs were still running at the limit, in simulated seconds."""

    def __str__(self) -> str:
        return f"the jobs had not ended after {self.args[0]:g} simulated seconds"
