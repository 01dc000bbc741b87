"""A stored run of a lattice that was simulated from clusters still loads."""

import shutil
from pathlib import Path

import pytest

from qrp_hw import Run

FIXTURE_DIRECTORY = Path(__file__).with_name("v2") / "lattice-run"


def test_lattice_run_keeps_its_qubits_method_and_truncation_error(tmp_path):
    stored_run = Run.load(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "run"))
    assert stored_run.reservoirs[0].physical_qubits == (
        122,
        123,
        124,
        136,
        140,
        141,
        142,
        143,
        144,
        145,
    )
    assert stored_run.backend.simulation_method.name == "cluster"
    assert stored_run.features().truncation_error == pytest.approx(0.0013, rel=0.01)
