"""One run of any scenario, from start to end."""

from contextlib import closing

from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError
from netsum_sim.outcome import Outcome
from netsum_sim.pool.simulation import PoolSimulation
from netsum_sim.sampled.run import SampledRun
from netsum_sim.scenario import Scenario
from netsum_sim.simulation import Simulation


def simulate(
    scenario: Scenario,
    contender: Contender,
    seed: int = 0,
    limit: float | None = None,
    *,
    record: bool = False,
) -> Outcome:
    """The same arguments give the same outcome. Raises ScenarioError or SimulationError."""
    if scenario.resample and record:
        raise ScenarioError(
            "resample: a sampled run skips most of its time, so it cannot be recorded"
        )
    if scenario.resample:
        return SampledRun(scenario, scenario.resample, contender, seed).run(limit)
    simulation = (
        PoolSimulation(scenario, scenario.pool, contender, seed)
        if scenario.pool
        else Simulation(scenario, contender, seed)
    )
    with closing(simulation):
        if record:
            simulation.record()
        return simulation.run(limit)
