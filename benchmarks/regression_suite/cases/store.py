"""Cases for stored runs. The recorder reads their keys, fingerprints and shots from the files."""

from functools import partial

from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qrp_hw
from qrp_hw import IBM, Aer, Limits, Noise, Placement, Run, Simulator, brickwall
from regression_suite.cases import fixtures
from regression_suite.cases.fixtures import draw_inputs
from regression_suite.encoding import describe_features, select_members

STORE = "runs"


def load_manila():
    """Return the calibration of a five-qubit device, which keeps the stored files small."""
    return qrp_hw.Calibration.from_backend(FakeManilaV2())


def build_backend(name, **options):
    match name:
        case "ideal":
            return Simulator(**options)
        case "device":
            return Simulator(load_manila(), **options)
        case "channel":
            return Simulator(Noise("damping:0.1"), **options)
        case "model":
            return Simulator(fixtures.build_noise_model(), **options)
        case "aer":
            return Aer(load_manila(), **options)
        case "ibm-local":
            return IBM(FakeManilaV2(), max_seconds=200, **options)


def describe_run(run):
    members = select_members(run, "folder billed_seconds")
    controls = {name: control.features().values for name, control in run.controls.items()}
    features = describe_features(run.features())
    return members | {"status": run.status(), "features": features, "controls": controls}


def submit_and_load(backend_name, backend_options=None, **options):
    backend = build_backend(backend_name, **(backend_options or {}))
    defaults = {"reservoir": brickwall(1, 1), "inputs": draw_inputs(5), "shots": 96, "seed": 1}
    run = qrp_hw.submit(**(defaults | options), backend=backend, store=STORE).wait()
    return {"submitted": describe_run(run), "loaded": describe_run(Run.load(run.folder))}


def extend_run(backend_name):
    """Store a run, and then request more shots, more rows, and a subset of both."""
    results = []
    for row_count, shots in ((4, 64), (4, 100), (6, 100), (3, 50)):
        inputs = draw_inputs(row_count)
        backend = build_backend(backend_name)
        features = qrp_hw.run(
            brickwall(1, 1), inputs, backend=backend, shots=shots, seed=1, store=STORE
        )
        results.append(describe_features(features))
    return results


def read_other_observables():
    submit_and_load("ideal", reservoir=brickwall(2, 1), observables=["IZZ"], shadows=9, shots=900)
    return describe_features(Run.load(STORE).features(["IXY", "IIX"]))


def read_other_mitigation():
    submit_and_load("device", mitigation=["readout:measured", "zne"])
    return describe_features(Run.load(STORE).features(mitigation=["zne:linear"]))


def store_quantum_inputs(kind):
    reservoir = fixtures.build_quantum_reservoir()
    return submit_and_load("device", reservoir=reservoir, inputs=fixtures.draw_quantum_inputs(kind))


def store_two_channels():
    reservoir = fixtures.build_driven_reservoir()
    return submit_and_load("ideal", reservoir=reservoir, inputs=draw_inputs(2, 4, 2))


def exceed_max_seconds():
    backend = IBM(FakeManilaV2(), max_seconds=1)
    qrp_hw.run(brickwall(1, 1), draw_inputs(5), backend=backend, shots=64, seed=1, store=STORE)


def read_damaged_shots():
    result = submit_and_load("ideal")
    (result["loaded"]["folder"] / "shots" / "1.npy").write_bytes(b"damaged")
    Run.load(STORE).features()


def list_cases():
    for name in ("ideal", "device", "channel", "model", "aer", "ibm-local"):
        yield f"store/{name}", partial(submit_and_load, name, controls=["no_memory"])
    for name in ("ideal", "device", "ibm-local"):
        yield f"store/extend-{name}", partial(extend_run, name)
    split_options = {"limits": Limits(executions=32)}
    yield "store/ibm-split", partial(submit_and_load, "ibm-local", split_options)
    pilot_case = partial(submit_and_load, "ibm-local", {"pilot": True}, shots=200)
    yield "store/ibm-pilot", partial(pilot_case, inputs=draw_inputs(60))
    yield "store/refusal/inconclusive-pilot", pilot_case
    yield "store/copies", partial(submit_and_load, "device", {"placement": Placement(copies=2)})
    pinned_options = {"placement": Placement(qubits=[[2, 3]])}
    yield "store/pinned", partial(submit_and_load, "device", pinned_options)
    yield "store/twirling", partial(submit_and_load, "device", mitigation=["twirling"])
    yield "store/window", partial(submit_and_load, "device", protocol="window", window=2)
    yield "store/shadows", read_other_observables
    yield "store/mitigation", read_other_mitigation
    yield "store/mixed-states", partial(store_quantum_inputs, "mixed")
    yield "store/circuits", partial(store_quantum_inputs, "circuit")
    yield "store/two-channels", store_two_channels
    yield "store/refusal/max-seconds", exceed_max_seconds
    yield "store/refusal/damaged-shots", read_damaged_shots
    yield "store/refusal/absent", partial(Run.load, "absent")
