"""Wide quantum inputs run with averaged reset memory, and report the error of that."""

import numpy as np
import pytest

import qrp_hw
from qrp_hw import Calibration, InputError, Simulator
from qrp_hw.simulation import pauli_kernel

BOSTON = Calibration.load("boston")


@pytest.mark.parametrize("name", ["bell", "brickwall"])
def test_estimated_error_covers_the_difference_from_exact_values(name, monkeypatch):
    inputs = qrp_hw.task("state-purity", size=4).inputs
    reservoir = qrp_hw.load_spec("bell-2") if name == "bell" else qrp_hw.brickwall(2, 2)

    def run_reservoir(shots=None):
        return qrp_hw.run(reservoir, inputs, ["ZZ@all"], backend=Simulator(BOSTON), shots=shots)

    exact = run_reservoir()
    monkeypatch.setattr(pauli_kernel, "_MAX_INPUT_MAP_SIZE", 1)
    averaged = run_reservoir()
    actual_error = np.sqrt(np.nanmean((averaged.values - exact.values) ** 2))
    assert exact.truncation_error == 0
    assert actual_error < averaged.truncation_error < 0.02
    assert run_reservoir(100).truncation_error == pytest.approx(averaged.truncation_error)


def test_five_qubits_run_on_a_device_unless_the_method_is_exact():
    benchmark = qrp_hw.task("state-purity", qubits=5, size=1)
    spec = qrp_hw.load_spec("bell-5")
    arguments = (spec, benchmark.inputs, spec.readout.observables)
    with pytest.raises(InputError, match="automatic"):
        qrp_hw.run(*arguments, backend=Simulator(BOSTON, "exact"))
    features = qrp_hw.run(*arguments, backend=Simulator(BOSTON))
    purity = (1 + features.values[0, 1].sum()) / 32
    assert 0.6 < purity / benchmark.targets[1, 0] < 1
    assert 0 < features.truncation_error < 0.01
