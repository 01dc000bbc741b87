"""`tune` with untuned reservoirs whose simulation would exceed its time limit."""

import numpy as np
import pytest

import qrp_hw
from qrp_hw import InputError

SERIES = np.sin(np.arange(300) / 3)


def test_lattice_is_refused():
    with pytest.raises(InputError, match="cannot optimise a lattice of 30 qubits"):
        qrp_hw.tune(SERIES, qrp_hw.build_lattice("fez", 30), transform="none")


def test_reservoir_that_takes_minutes_to_simulate_is_not_scored(caplog):
    options = {"accessible": 1, "hidden": 1, "count": 1, "lags": 1, "readout": "linear"}
    result = qrp_hw.tune(SERIES, qrp_hw.brickwall(7, 7), minutes=0.001, transform="none", **options)
    assert result.untuned is None
    assert "not scored" in caplog.text
