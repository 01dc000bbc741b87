"""Programs from the content cache equal those that are compiled."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector

import qrp_hw
from qrp_hw import Calibration, Placement, Reservoir, brickwall, build_program
from qrp_hw.compiler.step_digests import get_step_digest
from qrp_hw.programs import builder, crosstalk_errors, overlaps, step_cache
from qrp_hw.simulation import washout
from qrp_hw.storage.hashing import compute_step_fingerprint
from qrp_hw.utils import content_cache

FEZ = Calibration.load("fez")
INPUTS = np.random.default_rng(0).random(12)
ADJACENT_QUBITS = Placement(qubits=[[0, 1], [2, 3]])


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("QRP_HW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(content_cache, "compute_environment_digest", lambda: "environment")
    monkeypatch.setattr(step_cache, "MIN_CACHED_QUBITS", 0)
    return tmp_path / "cache"


def build_reservoirs(build_angle=lambda value: 2.1 * value + 0.3, step_angle=0.7, **options):
    encoding = QuantumCircuit(1)
    encoding.ry(build_angle(Parameter("s")), 0)
    step = QuantumCircuit(2)
    step.rxx(step_angle, 0, 1)
    step.barrier(label="layer")
    step.delay(100, 1, unit="ns")
    step.rzz(1.1, 0, 1)
    return [Reservoir(step, [0], encoding, **options), brickwall(1, 1, seed=3)]


def compile_program(reservoirs=None, **options):
    options = {"device": FEZ, "shots": 100, "placement": ADJACENT_QUBITS} | options
    return build_program(reservoirs or build_reservoirs(), INPUTS, **options)


def forbid_cached_computations(monkeypatch):
    for module, name in [
        (builder, "compile_steps"),
        (crosstalk_errors, "_simulate_pair_errors"),
        (washout, "_estimate_max_deviations"),
    ]:
        monkeypatch.setattr(module, name, lambda *_, name=name, **__: pytest.fail(f"{name} ran"))


def describe_program(program):
    circuits = [
        [(item.name, list(map(str, item.params)), item.qubits) for item in pub.circuit.data]
        for pub in program.pubs
    ]
    values = qrp_hw.Simulator(FEZ).exact(program, lambda _: None)
    return compute_step_fingerprint(program), circuits, program.qpu_seconds, values.tobytes()


@pytest.mark.parametrize(
    "options", [{}, {"control": "no_memory"}, {"mitigation": ["readout", "decoupling"]}]
)
def test_hit_and_miss_give_the_uncached_program(monkeypatch, options):
    with monkeypatch.context() as patch:
        patch.setenv("QRP_HW_CACHE", "off")
        expected = describe_program(compile_program(**options))
    assert describe_program(compile_program(**options)) == expected
    forbid_cached_computations(monkeypatch)
    assert describe_program(compile_program(**options)) == expected


def test_hit_finds_the_stored_run_and_samples_the_same_shots(monkeypatch, tmp_path):
    def run_reservoirs(store_name):
        backend = qrp_hw.Simulator(FEZ, placement=ADJACENT_QUBITS)
        store = tmp_path / store_name
        features = qrp_hw.run(
            build_reservoirs(), INPUTS, backend=backend, shots=64, seed=1, store=store
        )
        return sorted(path.name for path in store.iterdir()), features.values.tobytes()

    expected = run_reservoirs("first")
    forbid_cached_computations(monkeypatch)
    assert run_reservoirs("second") == expected


def test_different_content_never_shares_an_entry():
    programs = [
        compile_program(),
        compile_program(build_reservoirs(step_angle=0.7 + 1e-9)),
        compile_program(build_reservoirs(lambda value: 2.100000001 * value + 0.3)),
        compile_program(build_reservoirs(decoupled=True)),
        compile_program(build_reservoirs(initial_state=Statevector.from_label("+"))),
        compile_program(device=FEZ.redraw(1)),
        compile_program(device=FEZ.scaled(gates=2)),
        compile_program(placement=Placement(qubits=[[1, 0], [2, 3]])),
        compile_program(placement=Placement(qubits=[[0, 1], [2, 3]], pause=1e-6)),
        compile_program(control="dephased"),
    ]
    digests = {get_step_digest(program.steps[0]) for program in programs}
    assert len(digests - {None}) == len(programs)


def test_overlap_is_verified_on_the_inputs_after_a_hit(monkeypatch):
    def find_overlap(inputs):
        program = build_program(build_reservoirs(), inputs, device=FEZ, shots=100)
        return overlaps.find_overlap(program, 100, lambda rows: np.array([[1, 1 + rows, 900]]))

    expected = find_overlap(np.zeros(900))
    forbid_cached_computations(monkeypatch)
    assert find_overlap(np.zeros(900)) == expected
    measured_inputs = []

    def measure_error(step, measurements, inputs, chunks, *_):
        measured_inputs.append(inputs.values[0, 0])
        return float(chunks[0, 1] - chunks[0, 0] == expected)

    monkeypatch.setattr(overlaps, "measure_truncation_error", measure_error)
    assert find_overlap(np.ones(900)) > expected
    assert set(measured_inputs) == {1}


def test_angle_that_text_cannot_restore_is_compiled_without_the_cache(cache_directory):
    program = compile_program(build_reservoirs(lambda value: value / 3))
    assert get_step_digest(program.steps[0]) is None
    assert not cache_directory.exists()


def test_dynamic_step_is_compiled_without_the_cache(cache_directory):
    reservoir, _ = build_reservoirs()
    step = reservoir.step.copy()
    step.reset(0)
    step.rxx(0.4, 0, 1)
    program = compile_program([reservoir.replace(step=step)], placement=None)
    assert any(gate.name == "reset" for gate in program.steps[0].body)
    assert not cache_directory.exists()
