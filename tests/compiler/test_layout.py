"""The assignment of physical qubits to reservoirs."""

from itertools import combinations, pairwise

import pytest

from qrp_hw import Calibration, InputError, Placement, Simulator, brickwall, run


def compute_layouts(reservoirs, device="fez", **placement):
    """Return the physical qubits of each reservoir on the snapshot named `device`."""
    backend = Simulator(Calibration.load(device), placement=Placement(**placement))
    return [step.physical for step in run(reservoirs, [0.5], backend=backend).program.steps]


@pytest.mark.parametrize("name", ["fez", "kingston", "phoenix"])
def test_layouts_use_disjoint_connected_working_qubits(name):
    device = Calibration.load(name)
    layouts = compute_layouts([brickwall(3, 3)] * 10 + [brickwall(1, 1)] * 12, name)
    used_qubits = [qubit for qubits in layouts for qubit in qubits]
    assert len(set(used_qubits)) == len(used_qubits) == 84
    assert all(device.qubits[q].t1 and not device.qubits[q].faulty for q in used_qubits)
    for qubits in layouts:
        for pair in pairwise(qubits):
            assert device.target["cz"][pair].error < 1


def test_hidden_qubits_get_long_t2_and_accessible_qubits_low_readout_error():
    device = Calibration.load("fez")
    layouts = compute_layouts([brickwall(1, 1)] * 20)
    accessible = [device.qubits[qubit] for qubit, _ in layouts]
    hidden = [device.qubits[qubit] for _, qubit in layouts]
    assert sum(q.t2 for q in hidden) > sum(q.t2 for q in accessible)
    assert sum(q.prob_meas0_prep1 for q in accessible) < sum(q.prob_meas0_prep1 for q in hidden)


@pytest.mark.parametrize(("gap", "count"), [(1, 36), (2, 22)])
def test_layouts_are_separated_by_the_gap(gap, count):
    distance = Calibration.load("fez").target.build_coupling_map().distance
    for first, second in combinations(compute_layouts([brickwall(1, 1)] * count, gap=gap), 2):
        assert min(distance(a, b) for a in first for b in second) > gap


def test_too_many_reservoirs_error_reports_how_many_fit():
    with pytest.raises(InputError, match="Only 21 of these 30"):
        compute_layouts([brickwall(3, 3)] * 30)
    assert len(compute_layouts([brickwall(3, 3)] * 21)) == 21


def test_pinned_qubits_are_reserved_and_validated():
    pair = brickwall(1, 1)
    best_layout = compute_layouts(pair)[0]
    first, second = compute_layouts([pair, pair], qubits=[None, best_layout])
    assert second == best_layout
    assert not set(first) & set(best_layout)
    couplers = Calibration.load("fez").target["cz"]
    faulty_pair = next(qubits for qubits, properties in couplers.items() if properties.error == 1)
    for qubits, message in (
        ([0, 2], "no live"),
        (faulty_pair, "no live"),
        ([0], "it has 2 qubits"),
    ):
        with pytest.raises(InputError, match=message):
            compute_layouts(pair, qubits=[qubits])
