"""A rank knows from its environment that it has others, before MPI starts."""

import os
from unittest import mock

import pytest

from dualcast_layers._mpi_launch import is_launched


@pytest.mark.parametrize(
    ("variables", "has_others"),
    [
        ("", False),
        ("PMI_SIZE=2", True),
        ("PMI_SIZE=1", False),
        ("OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=0", True),
        ("OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2", False),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2", True),  # srun --mpi=pmix
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=8", False),
        ("SLURM_STEP_NUM_TASKS=8", False),  # srun --mpi=none: the tasks are independent
        ("SLURM_NTASKS=8", False),  # a batch script
    ],
)
def test_is_launched(variables, has_others):
    with mock.patch.dict(os.environ, [pair.split("=") for pair in variables.split()], clear=True):
        assert is_launched() is has_others
