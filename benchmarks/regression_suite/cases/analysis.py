"""Cases for the measures, studies, channels, statistics and closed forms."""

from dataclasses import astuple
from functools import partial

import numpy as np
from qiskit.quantum_info import DensityMatrix, SuperOp

import qrp_hw
from regression_suite.cases.fixtures import draw_inputs, load_fez
from regression_suite.encoding import describe_features, select_members

TINY_STUDY = {"sizes": [(1, 1), (1, 2)], "steps": 3, "samples": 8}
STUDY_OPTIONS = {
    "concentration": TINY_STUDY,
    "memory": TINY_STUDY,
    "unital-noise": TINY_STUDY | {"strengths": [0.2]},
    "nonunital-noise": TINY_STUDY | {"strengths": [0.1], "depths": [2]},
    "encoding-noise": TINY_STUDY | {"depths": [2]},
    "depth": TINY_STUDY | {"depths": [2]},
    "ising": TINY_STUDY | {"times": [1], "slices": [2]},
    "generalisation": {"sizes": [(1, 1)], "samples": 8},
    "entanglement": {"sizes": [(2, 0)], "samples": 8},
    "symmetry": TINY_STUDY,
    "device": {"reservoir": "haar-1x2", "steps": 2, "samples": 8},
    "capacity": {"qubits": [1, 2], "steps": 2, "samples": 8},
    "gardner": {"qubits": [2]},
}
PATTERN_SETS = {
    "orthonormal": ["0", "1"],
    "subspace": ["00", "11"],
    "overlapping": ["00", "0+", "11"],
    "commuting": [DensityMatrix(np.diag([0.7, 0.3])), DensityMatrix(np.diag([0.2, 0.8]))],
}


def run_measure(measure, use_family=False, **options):
    source = partial(qrp_hw.haar, 1, 1) if use_family else qrp_hw.brickwall(1, 2)
    result = measure(source, samples=8, **options)
    return {"frame": result.to_frame(), "text": str(result)}


def measure_forgetting():
    result = qrp_hw.forgetting(qrp_hw.brickwall(1, 1), 64, samples=8)
    # The manual names no member of this result, so its values are recorded by position.
    return {"values": tuple(result), "text": str(result)}


def measure_memory_capacity():
    result = qrp_hw.memory_capacity(qrp_hw.brickwall(1, 2), 300, delays=2, degree=2, samples=8)
    linear, nonlinear, by_delay, bound = result
    return {"values": [linear, nonlinear, by_delay.to_frame(), bound], "text": str(result)}


def measure_memory_factor():
    result = qrp_hw.input_memory(partial(qrp_hw.haar, 1, 1), 5, samples=16)
    return select_members(result, "values stderr theory") | {"factor": result.factor()}


def run_study(name):
    return qrp_hw.study(name, workers=1, **STUDY_OPTIONS[name]).table


def analyse_channel(channel):
    analysis = qrp_hw.analyse_channel(channel)
    members = select_members(analysis, "patterns rate echo_state")
    states = [state.data for state in analysis.states]
    return members | {"matrix": SuperOp(channel).data, "states": states, "text": str(analysis)}


def analyse_attractor(patterns):
    is_classical = qrp_hw.is_classical(patterns)
    return analyse_channel(qrp_hw.attractor(patterns)) | {"is_classical": is_classical}


def compute_channel_limit():
    channel = qrp_hw.attractor(["0", "1"], coherence=0.5)
    return qrp_hw.analyse_channel(channel).limit([0.8, 0.6]).data


def analyse_step_channel():
    return analyse_channel(qrp_hw.step_channel(qrp_hw.brickwall(1, 1), 0.5, noise="fez"))


def recall_patterns():
    patterns = ["+", "-"]
    backend = qrp_hw.Simulator(load_fez())
    return qrp_hw.recall(qrp_hw.attractor(patterns), patterns, 3, backend=backend, shots=99, seed=0)


def run_statistical_tests():
    inputs = draw_inputs(120)
    backend = qrp_hw.Simulator(load_fez())
    features = qrp_hw.run(
        qrp_hw.brickwall(2, 1), inputs, backend=backend, shots=500, seed=0, store="runs"
    )
    verdict = qrp_hw.distinguish(features, inputs)
    memory_depth = qrp_hw.memory_depth(features, inputs, max_delay=4)
    agreement = qrp_hw.compare(features)
    return {
        "distinguish": select_members(verdict, "p_value effect carriers"),
        # The manual shows this result only as printed text, so its fields go by position.
        "memory_depth": astuple(memory_depth),
        "coin_test": qrp_hw.coin_test(features),
        "capacity": qrp_hw.eigentasks(features, washout=10).capacity(shots=100),
        "text": [str(result) for result in (verdict, memory_depth, agreement)],
    }


def compute_closed_forms():
    return {
        "coin_success": qrp_hw.coin_success(0.1, 100),
        "coin_shots": qrp_hw.coin_shots(0.1, 0.9),
        "haar_signal": qrp_hw.haar_signal(2, 3),
        "gardner_volume": qrp_hw.theory.gardner_volume(4, 3),
        "tell_apart": qrp_hw.tell_apart(qrp_hw.brickwall(1, 1), [0.1, 0.5], [0.9, 0.5]).shots(0.95),
        "unrolled": qrp_hw.unrolled(qrp_hw.brickwall(1, 1), draw_inputs(3)),
    }


def run_until_stderr():
    features = qrp_hw.run_until(qrp_hw.brickwall(1, 1), draw_inputs(5), stderr=0.03, seed=1)
    return describe_features(features)


def list_cases():
    variance = qrp_hw.output_variance
    measure_cases = {
        "variance": partial(run_measure, variance, steps=3, noise="damping:0.1:layer"),
        "variance-family": partial(run_measure, variance, True, steps=3, over="reservoirs"),
        "variance-shots": partial(run_measure, variance, steps=3, shots=100),
        "input-memory": partial(run_measure, qrp_hw.input_memory, steps=3, noise="fez*2"),
        "input-memory-haar": partial(run_measure, qrp_hw.input_memory, steps=3, varied="haar"),
        "state-memory": partial(run_measure, qrp_hw.state_memory, steps=3, observable="global"),
        "run-distance": partial(run_measure, qrp_hw.run_distance, True, steps=3),
        "capacity": measure_memory_capacity,
        "forgetting": measure_forgetting,
        "memory-factor": measure_memory_factor,
    }
    for name, case in measure_cases.items():
        yield f"measure/{name}", case
    for name in STUDY_OPTIONS:
        yield f"study/{name}", partial(run_study, name)
    yield "study/refusal/unknown", partial(qrp_hw.study, "unknown")
    for name, patterns in PATTERN_SETS.items():
        yield f"channel/{name}", partial(analyse_attractor, patterns)
    yield "channel/limit", compute_channel_limit
    yield "channel/step", analyse_step_channel
    yield "channel/feedforward", lambda: SuperOp(qrp_hw.feedforward(["0", "1"], ["0+", "11"])).data
    yield "channel/recall", recall_patterns
    yield "channel/refusal/spanning", partial(qrp_hw.attractor, ["0", "+"])
    yield "statistics/tests", run_statistical_tests
    yield "statistics/closed-forms", compute_closed_forms
    yield "statistics/run-until", run_until_stderr
