"""The jobs that simulate the washout probes."""

import math

import numpy as np

from qrp_hw import Simulator, brickwall, run
from qrp_hw.reservoirs.inputs import parse_inputs
from qrp_hw.simulation import washout


def test_merged_job_gives_deviations_of_separate_jobs(monkeypatch):
    program = run(brickwall(3, 3, seed=0), [0.5], backend=Simulator("fez")).program
    arguments = (program.steps[0], program.layout.get_measurements(0))
    probes = np.random.default_rng(0).random((1, 200, 1))
    inputs = parse_inputs(probes[0])
    chunks = np.array([[0, 0, 200]])
    job_counts = []
    deviations = []
    for min_nanoseconds in (math.inf, 0):
        monkeypatch.setattr(washout, "_MIN_MERGED_NANOSECONDS", min_nanoseconds)
        job_counts.append(len(washout._plan_probes(*arguments, inputs, chunks, math.inf)))
        deviations.append(washout._measure_deviations(*arguments, probes))
    assert job_counts == [2, 1]
    np.testing.assert_allclose(deviations[1], deviations[0], atol=1e-12)
