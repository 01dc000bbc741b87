"""`build_lattice`, its placement and the spec family `lattice`."""

import numpy as np
import pytest
import rustworkx as rx

import qrp_hw
from qrp_hw import Calibration, InputError, Reservoir, build_lattice
from qrp_hw.reservoirs.spec_writer import serialize_reservoir

FEZ = Calibration.load("fez")
INPUTS = np.random.default_rng(0).random(6)


def list_gate_pairs(reservoir: Reservoir) -> list[tuple[int, ...]]:
    return [gate.qubits for gate in reservoir.list_gates() if len(gate.qubits) == 2]


def list_physical_pairs(reservoir: Reservoir) -> list[tuple[int, ...]]:
    layout = reservoir.physical_qubits
    return [tuple(sorted(layout[qubit] for qubit in pair)) for pair in list_gate_pairs(reservoir)]


def remove_coupler(device: Calibration, pair: tuple[int, ...]) -> Calibration:
    entries = tuple(item for item in device.instructions["cz"] if set(item.qubits) != set(pair))
    fields = {name: getattr(device, name) for name in Calibration.model_fields}
    return Calibration(**fields | {"instructions": device.instructions | {"cz": entries}})


@pytest.mark.parametrize("device_name", ["fez", "kingston", "phoenix", "chicago"])
@pytest.mark.parametrize("n_qubits", [2, 5, 30, None])
def test_lattice_is_connected_and_alternates_on_live_couplers(device_name, n_qubits):
    device = Calibration.load(device_name)
    lattice = build_lattice(device, n_qubits)
    pairs = list_gate_pairs(lattice)
    graph = rx.PyGraph()
    graph.add_nodes_from(range(lattice.n_qubits))
    graph.add_edges_from_no_data(pairs)
    assert rx.is_connected(graph)
    assert lattice.n_qubits == (n_qubits or lattice.n_qubits)
    assert set(list_physical_pairs(lattice)) <= device.couplers.keys()
    assert all(len(set(pair) & set(lattice.accessible)) == 1 for pair in pairs)
    assert lattice.step.depth(lambda item: len(item.qubits) == 2) <= 3


@pytest.mark.parametrize(("device_name", "depth"), [("fez", 3), ("chicago", 4)])
def test_one_layer_per_colour_uses_every_coupler_once(device_name, depth):
    device = Calibration.load(device_name)
    assert sorted(list_physical_pairs(build_lattice(device, depth=depth))) == sorted(
        device.couplers
    )


def test_whole_chip_compiles_on_its_own_qubits_without_routing():
    lattice = build_lattice(FEZ)
    (step,) = qrp_hw.build_program(lattice, INPUTS, device=FEZ, shots=10).steps
    assert step.physical == lattice.physical_qubits
    assert sum(gate.name == "cz" for gate in step.body) == 2 * len(FEZ.couplers)


def test_seed_and_coupling_change_the_step():
    entries = [
        serialize_reservoir(build_lattice(FEZ, 5, **options))
        for options in ({}, {"seed": 1}, {"coupling": 0.5}, {})
    ]
    assert entries[0] == entries[3]
    assert entries[0] != entries[1]
    assert entries[0] != entries[2]


def test_hidden_qubits_remember_under_device_noise():
    lattice = build_lattice(FEZ, 5)
    inputs = np.tile(np.random.default_rng(0).random(25), (2, 1))[..., None]
    inputs[:, 20, 0] = (0, 1)
    backend = qrp_hw.Simulator(FEZ)
    changes = {}
    for control in (None, "no_memory"):
        values = qrp_hw.run(lattice, inputs, backend=backend, control=control).values
        changes[control] = np.abs(values[0, -1] - values[1, -1]).max()
    assert changes[None] > 0.016  # the shot noise of 4,096 shots, four steps later
    assert changes["no_memory"] < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_qubits": 200}, "n_qubits of at most 154"),
        ({"n_qubits": 1}, "n_qubits"),
        ({"depth": 0}, "depth"),
        ({"coupling": 0}, "coupling"),
        ({"coupling": float("nan")}, "coupling"),
        ({"n_qubits": 2, "channels": 2}, "more qubits"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        build_lattice(FEZ, **options)


def test_family_equals_function_and_saved_spec_ignores_later_calibration(tmp_path):
    FEZ.save(tmp_path / "device.json")
    (tmp_path / "family.toml").write_text(
        'version = 2\n[[reservoir]]\nfamily = "lattice"\ndevice = "device.json"\n'
        "n_qubits = 12\ndepth = 4\ncoupling = 0.3\nseed = 5\n"
    )
    lattice = build_lattice(FEZ, 12, 4, 5, coupling=0.3)
    expected = serialize_reservoir(lattice)
    spec = qrp_hw.load_spec(tmp_path / "family.toml")
    assert serialize_reservoir(spec[0]) == expected

    qrp_hw.save_spec(spec, tmp_path / "saved.toml")
    later_device = remove_coupler(FEZ, list_physical_pairs(lattice)[0])
    later_device.save(tmp_path / "device.json", overwrite=True)
    assert serialize_reservoir(qrp_hw.load_spec(tmp_path / "saved.toml")[0]) == expected


def test_small_lattice_moves_off_a_dead_coupler_and_whole_chip_is_refused():
    patch = build_lattice(FEZ, 7)
    dead_pair = list_physical_pairs(patch)[0]
    later_device = remove_coupler(FEZ, dead_pair)
    (step,) = qrp_hw.build_program(patch, INPUTS, device=later_device, shots=10).steps
    assert step.physical != patch.physical_qubits
    assert sum(gate.name == "cz" for gate in step.body) == 2 * len(list_gate_pairs(patch))
    with pytest.raises(
        InputError, match=rf"lacks 1 of its couplers.*{dead_pair[0]}.*build_lattice"
    ):
        qrp_hw.build_program(build_lattice(FEZ), INPUTS, device=later_device, shots=10)


def test_default_observables_are_local():
    lattice = build_lattice(FEZ, 7)
    assert qrp_hw.run(lattice, INPUTS).labels == qrp_hw.run(lattice, INPUTS, "local").labels
