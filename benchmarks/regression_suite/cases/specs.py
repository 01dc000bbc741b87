"""Cases for reservoir families, spec files and OpenQASM."""

from functools import partial
from pathlib import Path

from qiskit import QuantumCircuit, transpile

import qrp_hw
from regression_suite.cases.fixtures import build_driven_reservoir, draw_inputs, write_input

RESERVOIR_FACTORIES = {
    "brickwall": partial(qrp_hw.brickwall, 2, 1, seed=3),
    "alternating": partial(qrp_hw.alternating, 1, 2, depth=2),
    "ising": partial(qrp_hw.ising, 1, 2, slices=2, disorder=0.3),
    "ising-first-order": partial(qrp_hw.ising, 1, 1, slices=2, order=1),
    "ising-exact": partial(qrp_hw.ising, 1, 1, order="exact"),
    "haar": partial(qrp_hw.haar, 1, 1),
    "uniform": partial(qrp_hw.brickwall, 2, 1, encoding="uniform", scale=2.0, offset=0.1),
    "layered": partial(qrp_hw.brickwall, 2, 1, encoding="layered", layers=3),
}
READY_SPECS = ("default", "nisqrc", "pairs", "alternating-2x2", "ising-2x3", "haar-1x2", "elm-4")
QASM2_HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\n'
QASM3_HEADER = 'OPENQASM 3.0;\ninclude "stdgates.inc";\nqubit[2] q;\n'
QASM_STEPS = {
    "version-2": QASM2_HEADER + "h q[1];\nrzz(0.4) q[0],q[1];\ncx q[1],q[0];\n",
    "custom-gate": QASM2_HEADER + "gate g(b,a) x,y { rx(b) x; cx x,y; ry(a) y; }\n"
    "g(0.3,1.1) q[1],q[0];\n",
    "measured": QASM2_HEADER + "creg c[2];\nh q[1];\ncx q[1],q[0];\nmeasure q -> c;\n",
    "version-3": QASM3_HEADER + "const float a = 0.7;\nrx(a) q[1];\nctrl @ ry(3.0/4) q[1], q[0];\n",
    "refusal/integer-division": QASM3_HEADER + "rx(3/4*pi) q[1];\n",
    "refusal/reset": QASM2_HEADER + "reset q[1];\n",
    "refusal/syntax": QASM2_HEADER + "cx q[0] q[1\n",
}
FAMILY_TABLE = '[[reservoir]]\nfamily = "brickwall"\nn_accessible = 1\nn_hidden = 1\n'
SPEC_TEXTS = {
    "count": f'version = 1\n{FAMILY_TABLE}count = 2\n[readout]\nbases = "ZX"\nlags = 2\n',
    "refusal/version": f"version = 99\n{FAMILY_TABLE}",
    "refusal/unknown-option": f"version = 1\n{FAMILY_TABLE}colour = 2\n",
    "refusal/syntax": "version = [",
}


def save_and_reload(reservoirs, channel_count=1):
    """Write a spec and OpenQASM, and return the features before and after reloading the spec."""
    inputs = draw_inputs(4, channel_count)
    qrp_hw.save_spec(reservoirs, "saved.toml")
    Path("saved.qasm").write_text(qrp_hw.to_qasm(reservoirs))
    return {
        "original": qrp_hw.run(reservoirs, inputs).values,
        "reloaded": qrp_hw.run(qrp_hw.load_spec("saved.toml"), inputs).values,
    }


def save_family(name):
    return save_and_reload(RESERVOIR_FACTORIES[name]())


def run_ready_spec(name):
    return qrp_hw.run(qrp_hw.load_spec(name), draw_inputs(3)).values


def load_spec_text(text):
    return save_and_reload(qrp_hw.load_spec(write_input("spec.toml", text)))


def load_qasm_step(source):
    write_input("step.qasm", source)
    return load_spec_text(
        'version = 1\n[[reservoir]]\nqasm = "step.qasm"\naccessible = [0]\nencoding = "uniform"\n'
    )


def save_transpiled_step():
    step = QuantumCircuit(3)
    step.h(2)
    step.cx(0, 2)
    step.rxx(0.7, 1, 2)
    step.cx(1, 0)
    transpiled_step = transpile(
        step,
        basis_gates=["cx", "rz", "sx"],
        coupling_map=[[0, 1], [1, 2]],
        seed_transpiler=1,
        qubits_initially_zero=False,
    )
    return save_and_reload(qrp_hw.Reservoir(transpiled_step, [0], qrp_hw.brickwall(1, 1).encoding))


def list_cases():
    for name in RESERVOIR_FACTORIES:
        yield f"spec/family/{name}", partial(save_family, name)
    for name in READY_SPECS:
        yield f"spec/ready/{name}", partial(run_ready_spec, name)
    for name, text in SPEC_TEXTS.items():
        yield f"spec/toml/{name}", partial(load_spec_text, text)
    for name, source in QASM_STEPS.items():
        yield f"spec/qasm/{name}", partial(load_qasm_step, source)
    yield "spec/driven", lambda: save_and_reload(build_driven_reservoir(), channel_count=2)
    yield "spec/transpiled", save_transpiled_step
