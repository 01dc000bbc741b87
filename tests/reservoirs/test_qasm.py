"""OpenQASM export of the bundled specs, and specs that refer to an OpenQASM file."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.quantum_info import Clifford, Operator

from qrp_hw import InputError, load_spec, run
from qrp_hw.utils.serialization import list_bundled_files

STEP = """OPENQASM 3.0;
include "stdgates.inc";
input float value;
qubit[2] q;
ry(2 * value) q[1];
cx q[1], q[0];
"""


def write_qasm_spec(directory, qasm, extra_keys=""):
    """Write `qasm` and a spec that refers to it with `extra_keys`, and return the spec's path."""
    (directory / "step.qasm").write_text(qasm)
    (directory / "spec.toml").write_text(
        f'version = 1\n[[reservoir]]\nqasm = "step.qasm"\naccessible = [0]\n{extra_keys}'
    )
    return directory / "spec.toml"


# Qiskit cannot import `arccos`, and the other steps are not one unitary. They are checked in
# test_published_specs.py.
EXCLUDED_SPECS = {
    "feedback",
    "fujii-nakajima",
    "fujii-nakajima-trotter",
    "noise-induced",
    "weak-measurement",
}


@pytest.mark.parametrize("name", sorted(list_bundled_files("spec").keys() - EXCLUDED_SPECS))
def test_each_bundled_spec_matches_its_openqasm_file(name):
    """After changing a spec, run `make circuits`."""
    qasm_path = list_bundled_files("spec")[name].with_suffix(".qasm")
    exported_circuit = qasm3.loads(qasm_path.read_text())
    reservoirs = load_spec(name)
    input_values = [0.37] if reservoirs[0].channels else []  # a Bell spec has no classical input
    exported_circuit.assign_parameters(input_values, inplace=True)
    circuits_by_register = {
        register: QuantumCircuit(register) for register in exported_circuit.qregs
    }
    for instruction in exported_circuit.data:
        if instruction.name not in ("reset", "measure"):
            register, _ = exported_circuit.find_bit(instruction.qubits[0]).registers[0]
            circuits_by_register[register].append(instruction)
    for reservoir, circuit in zip(reservoirs, circuits_by_register.values(), strict=True):
        expected = reservoir.step.compose(reservoir.encoding, reservoir.accessible, front=True)
        expected.assign_parameters(input_values, inplace=True)
        if name.startswith("bell-"):  # the matrix of 12 qubits would be slow
            assert Clifford(circuit) == Clifford(expected)
        else:
            assert Operator(circuit).equiv(Operator(expected), atol=1e-7)


def test_a_spec_loads_its_step_from_openqasm_2_or_3(tmp_path):
    reservoirs = load_spec(write_qasm_spec(tmp_path, STEP, "scale = 1.0\n"))
    assert run(reservoirs, [0.3]).values.item() == pytest.approx(np.cos(0.3) * np.cos(0.6))
    qasm2_text = (
        'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\nsx q[1]; sx q[1]; swap q[1], q[0];\n'
    )
    assert run(
        load_spec(write_qasm_spec(tmp_path, qasm2_text)), [0.3]
    ).values.item() == pytest.approx(-1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STEP + "bit b; while (b) { x q[0]; }", "unitary"),
        (STEP + "warp q[0];", "not valid"),
        (STEP.replace("[2]", "[999999999]"), "limit"),
    ],
)
def test_invalid_openqasm_is_rejected(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_spec(write_qasm_spec(tmp_path, text))
