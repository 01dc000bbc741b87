"""Cases for `run`, `build_program` and `decode`."""

from functools import partial

import numpy as np
import pandas as pd
from qiskit_aer.primitives import SamplerV2

import qrp_hw
from qrp_hw import Aer, Limits, Noise, Placement, Simulator, brickwall, haar
from regression_suite.cases import fixtures
from regression_suite.cases.fixtures import build_pairs, draw_inputs, load_fez
from regression_suite.encoding import describe_features

CONTROLS = ("no_memory", "dephased", "no_entangling", "no_reset")
MITIGATIONS = (
    "readout",
    "readout:measured",
    "zne",
    "zne:linear:1/2",
    "zne:poly2:1/3/5/7",
    "zne:exp",
    "decoupling",
    "twirling",
    "double_reset",
    "readout,zne:linear:1/3,twirling,decoupling",
)
NOISE_FACTORIES = {
    "ideal": lambda: None,
    "fez": load_fez,
    "phoenix": lambda: qrp_hw.Calibration.load("phoenix"),
    "scaled": lambda: load_fez().scaled(2, idle=0),
    "static": lambda: load_fez().with_static_noise(detuning=2e4, zz=5e3),
    "damping": lambda: Noise("damping:0.1", after="layer", qubits="hidden"),
    "channels": lambda: [Noise("depolarizing:0.05"), Noise("dephasing:0.1", after="encoding")],
    "model": fixtures.build_noise_model,
}
# Each is (family, accessible qubits, hidden qubits, noise). Together they select the Pauli
# kernel and every sampler of the simulator.
SIZES = (
    (brickwall, 1, 1, "ideal"),
    (brickwall, 2, 2, "fez"),
    (brickwall, 3, 3, "fez"),
    (brickwall, 4, 0, "fez"),
    (brickwall, 2, 5, "damping"),
    (brickwall, 1, 7, "ideal"),
    (haar, 1, 2, "fez"),
    (haar, 2, 4, "ideal"),
)


def run_exact_and_sampled(reservoir=None, inputs=None, observables=None, **options):
    """Return the exact features, and those from 100 shots."""
    if reservoir is None:
        reservoir = brickwall(1, 1)
    if inputs is None:
        inputs = draw_inputs(8)
    results = {}
    for shots in (None, 100):
        features = qrp_hw.run(reservoir, inputs, observables, shots=shots, seed=1, **options)
        results[f"shots={shots}"] = describe_features(features)
        if options.get("mitigation"):
            results[f"raw,shots={shots}"] = features.raw.values
    return results


def run_on_fez(*arguments, placement=None, limits=None, **options):
    backend = Simulator(load_fez(), placement=placement, limits=limits)
    return run_exact_and_sampled(*arguments, backend=backend, **options)


def run_size(family, accessible_count, hidden_count, noise_name):
    backend = Simulator(NOISE_FACTORIES[noise_name]())
    return run_exact_and_sampled(family(accessible_count, hidden_count), backend=backend)


def run_wide_noiseless(observables):
    """Return exact features for a size at which the simulator selects its Kraus kernel."""
    reservoir = brickwall(6, 2, depth=12)
    return qrp_hw.run(reservoir, draw_inputs(100), observables).values


def run_noise(backend_type, noise_name):
    backend = backend_type(NOISE_FACTORIES[noise_name]())
    return run_exact_and_sampled(brickwall(1, 2), draw_inputs(5), ["IIZ", "IIX"], backend=backend)


def run_quantum_inputs(backend_type, kind, noise_name):
    backend = backend_type(NOISE_FACTORIES[noise_name]())
    inputs = fixtures.draw_quantum_inputs(kind)
    return run_exact_and_sampled(fixtures.build_quantum_reservoir(), inputs, backend=backend)


def run_data_frame():
    inputs = pd.DataFrame(draw_inputs(8, 2), columns=["b", "a"])
    return run_on_fez(fixtures.build_driven_reservoir(), inputs)


def run_mitiq_executor():
    reservoir = brickwall(1, 1)
    execute = qrp_hw.mitiq_executor(reservoir, draw_inputs(4), "IZ", backend=Simulator(load_fez()))
    return execute(reservoir.step)


def describe_pub(pub):
    return {"circuit": pub.circuit, "values": pub.parameter_values.as_array(), "shots": pub.shots}


def describe_program(reservoir=None, inputs=None, observables=None, device="fez", **options):
    if reservoir is None:
        reservoir = build_pairs()
    if inputs is None:
        inputs = draw_inputs(12)
    program = qrp_hw.build_program(
        reservoir, inputs, observables, device=device, shots=1000, **options
    )
    return {
        "qpu_seconds": program.qpu_seconds,
        "qubits": program.placement.qubits,
        "job_sizes": [len(job) for job in program.jobs],
        "pubs": [describe_pub(pub) for pub in program.pubs],
        "text": str(program),
    }


def decode_sampler_results():
    program = qrp_hw.build_program(brickwall(1, 1), draw_inputs(4), device="fez", shots=32)
    results = SamplerV2(seed=1).run(program.pubs).result()
    return describe_features(qrp_hw.decode(program, results))


def list_run_cases():
    for family, accessible_count, hidden_count, noise_name in SIZES:
        name = f"size/{family.__name__}-{accessible_count}+{hidden_count}-{noise_name}"
        yield name, partial(run_size, family, accessible_count, hidden_count, noise_name)
    yield "size/wide-default", partial(run_wide_noiseless, None)
    yield "size/wide-hidden", partial(run_wide_noiseless, ["XYZIIIXY", "ZIIIIIIZ"])
    for noise_name in NOISE_FACTORIES:
        yield f"noise/{noise_name}", partial(run_noise, Simulator, noise_name)
    for noise_name in ("ideal", "fez", "channels", "model"):
        yield f"aer/{noise_name}", partial(run_noise, Aer, noise_name)
    for kind in ("pure", "mixed", "circuit"):
        for noise_name in ("ideal", "fez"):
            case = partial(run_quantum_inputs, Simulator, kind, noise_name)
            yield f"quantum/{kind}-{noise_name}", case
    yield "aer/quantum", partial(run_quantum_inputs, Aer, "mixed", "fez")
    for control in CONTROLS:
        yield f"control/{control}", partial(run_on_fez, control=control)
    for methods in MITIGATIONS:
        name = methods.replace("/", "-").replace(":", "-")
        yield f"mitigation/{name}", partial(run_on_fez, mitigation=methods.split(","))
    for protocol in ("auto", "restart"):
        yield f"protocol/{protocol}", partial(run_on_fez, observables=["XZ"], protocol=protocol)
    yield "protocol/stream", partial(run_on_fez, observables=["IY", "IZ"], protocol="stream")
    yield "protocol/window", partial(run_on_fez, observables=["ZX"], protocol="window", window=3)
    yield "shadows", lambda: run_on_fez(brickwall(2, 1), None, ["IXY", "IIZ"], shadows=9)
    yield "copies", partial(run_on_fez, placement=Placement(copies=3, gap=1))
    yield "pinned", partial(run_on_fez, placement=Placement(qubits=[[4, 5]]))
    small_limits = Limits(stretch_operations=1)
    yield "stretches", partial(run_on_fez, inputs=draw_inputs(600), limits=small_limits)
    yield "several-series", lambda: run_on_fez(build_pairs(), draw_inputs(3, 6, 1))
    yield "data-frame", run_data_frame
    yield "mitiq-executor", run_mitiq_executor

    refused_options = {
        "nan-input": {"inputs": [0.1, np.nan]},
        "channel-count": {"inputs": draw_inputs(4, 3)},
        "label-length": {"observables": ["ZZZ"]},
        "hidden-stream": {"observables": ["ZI"], "protocol": "stream"},
        "missing-window": {"protocol": "window"},
        "unknown-control": {"control": "none"},
        "unknown-mitigation": {"mitigation": ["magic"]},
        "few-shadows": {"observables": ["IX", "IY", "IZ"], "shadows": 1},
    }
    for name, options in refused_options.items():
        yield f"refusal/{name}", partial(run_exact_and_sampled, **options)


def list_program_cases():
    program_options = {
        "default": {},
        "phoenix": {"device": "phoenix"},
        "spread": {"observables": ["IX", "IY", "IZ"]},
        "unspread": {"observables": ["IX", "IZ"], "placement": Placement(spread=False, gap=2)},
        "copies": {"placement": Placement(copies=4)},
        "split-by-shots": {"limits": Limits(executions=400)},
        "stretches": {"inputs": draw_inputs(600), "limits": Limits(stretch_operations=1)},
        "restart": {"inputs": draw_inputs(4), "protocol": "restart", "observables": ["ZZ"]},
        "window": {"protocol": "window", "window": 3},
        "shadows": {"shadows": 3},
        "zne-twirling": {"inputs": draw_inputs(3), "mitigation": ["zne:linear:1/3", "twirling"]},
        "decoupling": {"mitigation": ["decoupling", "double_reset", "readout:measured"]},
        "refusal/unknown-device": {"device": "nowhere"},
        "refusal/uncoupled": {"placement": Placement(qubits=[[0, 50], None])},
    }
    for name, options in program_options.items():
        yield name, partial(describe_program, **options)
    for control in CONTROLS:
        yield f"control-{control}", partial(describe_program, control=control)
    yield "routed", lambda: describe_program(haar(1, 2), draw_inputs(2))
    yield "crowded", lambda: describe_program(qrp_hw.load_spec("sixteen-2x2"), draw_inputs(2))
    mixed_states = fixtures.draw_quantum_inputs("mixed")
    yield "quantum", lambda: describe_program(fixtures.build_quantum_reservoir(), mixed_states)
    yield "count-fitting", lambda: qrp_hw.count_fitting(brickwall(1, 1), "fez")
    yield "decode", decode_sampler_results


def list_cases():
    for name, case in list_run_cases():
        yield f"run/{name}", case
    for name, case in list_program_cases():
        yield f"program/{name}", case
