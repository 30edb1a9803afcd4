"""Whose variables count, where launchers are nested or a script sets some itself."""

import pytest

from netsum.control import launcher

SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}


@pytest.mark.parametrize(
    ("variables", "given", "expected"),
    [
        ({"WORLD_SIZE": "4"}, (None, None), (3, 4)),
        ({"PMI_SIZE": "4"}, (None, None), (3, 4)),
        ({}, (None, 4), (3, 4)),
        # Each of these is left to RANK and WORLD_SIZE, or to an error that asks for them.
        ({"WORLD_SIZE": "8"}, (None, None), (None, None)),
        ({"RANK": "1", "WORLD_SIZE": "4"}, (None, None), (None, None)),
        ({"PMI_SIZE": "16"}, (None, None), (None, None)),
        ({"SLURM_PROCID": "x"}, (None, None), (None, None)),
        ({}, (None, 8), (None, 8)),
        ({}, (1, None), (1, None)),
    ],
)
def test_a_steps_tasks_are_the_ranks_unless_anything_disagrees(
    monkeypatch, variables, given, expected
):
    for name, value in (SRUN | variables).items():
        monkeypatch.setenv(name, value)
    assert launcher.place(*given) == expected
