"""Choose the axis along which the control "best_basis" measures each hidden qubit.

The best axis is the one whose dephasing changes the features least. Weak dephasing along the unit
vector n changes them by a quadratic form in n, so six simulations give the change for every axis.
If a qubit's memory is a classical bit along some axis, the change is 0 for that axis.

The simulations use seeded probe inputs and no device noise. The axes therefore depend neither on
the order of the data nor on the assumed values of a calibration.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import rustworkx

from qrp_hw.compiler.axis_dephasing import Z_AXIS, Axis, StepAxes, build_axis_rotations
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import Relaxation
from qrp_hw.devices.noise_spec import NO_NOISE
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.programs.observables import Observables
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import Engine, ValueJob
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import FloatArray

_PROBE_ROW_COUNT = 256
_PROBE_DEPHASING = 1e-6  # per step; small enough that the features respond linearly
_NEGLIGIBLE_RESPONSE = 1e-6  # the rms change of a feature, divided by `_PROBE_DEPHASING`
# The values of a quadratic form on these axes determine it: Z, X, Y, and their three bisectors.
_PROBE_AXES = np.pi / 4 * np.array([(0, 0), (2, 0), (2, 2), (1, 0), (1, 2), (2, 1)])
_SEARCH_GRID = np.pi / 24 * np.array(list(np.ndindex(13, 48)))  # a hemisphere, with Z first
_MAX_SEPARATE_QUBITS = 8  # more hidden qubits are probed in groups
_MIN_GROUP_DISTANCE = 6  # in two-qubit gates, between the qubits of a group
_MAX_EXACT_LATTICE_NANOSECONDS = 5e8  # for each of the 30 to 50 simulations
# A plan compiles the control of the same reservoir more than once.
_AXES_CACHE: WeakKeyDictionary[Reservoir, dict[Hashable, StepAxes]] = WeakKeyDictionary()


def choose_dephasing_axes(observables: Observables, inputs: Inputs) -> StepAxes:
    """Return the best axis of each hidden qubit of `observables.reservoir`.

    `inputs` supplies only the kind, the columns and the range of the probe inputs.

    Raises:
        InputError: An angle of the reservoir is undefined for the probe inputs.
        TooLargeError: The reservoir is too large to simulate.
    """
    if not observables.reservoir.hidden:
        return ()
    probe_inputs = _build_probe_inputs(inputs)
    cache = _AXES_CACHE.setdefault(observables.reservoir, {})
    key = (observables.labels, probe_inputs.columns, probe_inputs.data.tobytes())
    if key not in cache:
        cache[key] = _probe_axes(observables, probe_inputs)
    return cache[key]


def _probe_axes(observables: Observables, probe_inputs: Inputs) -> StepAxes:
    """Return the result of `choose_dephasing_axes`, from simulations of `probe_inputs`."""
    hidden = observables.reservoir.hidden
    step = compile_single_step(observables.reservoir, probe_inputs, NO_NOISE)
    measurements = Measurements(observables.pauli_codes, observables.bases)
    chunks = np.array([[0, 0, _PROBE_ROW_COUNT]])
    reference_job = Engine(step, probe_inputs).plan_values(measurements, chunks)
    is_lattice = observables.reservoir.physical_qubits is not None
    if is_lattice and reference_job.cost.nanoseconds > _MAX_EXACT_LATTICE_NANOSECONDS:
        with suppress(TooLargeError):
            reference_job = Engine(step, probe_inputs, "cluster").plan_values(measurements, chunks)

    def compute_features(job: ValueJob) -> FloatArray:
        """Return the centred values of `job`, with virtual nodes as further rows."""
        values = job.compute().reshape(-1, len(observables.pauli_codes))
        return values - values.mean(axis=0)

    def simulate_features(qubits: Sequence[int], axis: Axis) -> FloatArray:
        """Return the centred features with weak dephasing of `qubits` along `axis`."""
        probed_step = _add_weak_dephasing(step, qubits, axis)
        engine = Engine(probed_step, probe_inputs)
        return compute_features(engine.plan_similar_values(reference_job, measurements, chunks))

    reference = compute_features(reference_job)
    if not np.isfinite(reference).all():
        raise InputError(
            'The control "best_basis" needs a reservoir whose angles are defined for all inputs '
            'from 0 to 1. Rescale the inputs, or use the control "dephased".'
        )
    distances = _compute_gate_distances(step)
    axes = {}
    for group in _group_distant_qubits(hidden, distances):
        probed_values = np.array([simulate_features(group, tuple(axis)) for axis in _PROBE_AXES])
        responses = (probed_values - reference) / _PROBE_DEPHASING
        # Each observable is attributed to the nearest qubit of the group.
        is_in_support = observables.pauli_codes != 0
        nearest = np.where(is_in_support, distances[group, None, :], np.inf).min(axis=2).argmin(0)
        for index, qubit in enumerate(group):
            axes[qubit] = _minimize_response(responses[:, :, nearest == index])
    return tuple(axes[qubit] for qubit in hidden)


def _build_probe_inputs(inputs: Inputs) -> Inputs:
    """Return `_PROBE_ROW_COUNT` seeded random inputs of the same kind as `inputs`.

    Quantum probes are Haar-random pure states. Classical probes are uniform in [0, 1], or in a
    wider range if `inputs` has one. The inputs of a forecast never do.
    """
    generator = np.random.RandomState(0)
    shape = (_PROBE_ROW_COUNT,)
    if isinstance(inputs, QuantumInputs):
        vectors = generator.standard_normal((*shape, 2**inputs.n_qubits, 2)) @ np.array([1, 1j])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return QuantumInputs.from_states(shape, vectors[:, :, None] * vectors[:, None].conj())
    lower = inputs.values.min(axis=0, initial=0.0)
    upper = inputs.values.max(axis=0, initial=1.0)
    values = generator.uniform(lower, upper, (*shape, len(lower)))
    return replace(inputs, shape=shape, values=values, played_lengths=None)


def _add_weak_dephasing(step: Step, qubits: Sequence[int], axis: Axis) -> Step:
    """Return `step` with `_PROBE_DEPHASING` along `axis` in the idle window of each of `qubits`."""
    gates = list(step.idle_instructions)
    for qubit in qubits:
        to_z, from_z = build_axis_rotations(axis, qubit)
        gates += [*to_z, Gate(Relaxation(0.0, _PROBE_DEPHASING), (qubit,)), *from_z]
    return replace(step, idle_instructions=tuple(gates))


def _compute_gate_distances(step: Step) -> FloatArray:
    """Return the fewest gates of `step` that link each two qubits, shape (qubits, qubits)."""
    qubit_count = step.reservoir.n_qubits
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph()
    graph.add_nodes_from([None] * qubit_count)
    for gate in step.body:
        if gate.name != "barrier":
            graph.add_edges_from_no_data([(gate.qubits[0], qubit) for qubit in gate.qubits[1:]])
    return rustworkx.distance_matrix(graph, null_value=np.inf)


def _group_distant_qubits(qubits: Sequence[int], distances: FloatArray) -> list[list[int]]:
    """Divide `qubits` into groups that are so far apart that one simulation can probe them all."""
    if len(qubits) <= _MAX_SEPARATE_QUBITS:
        return [[qubit] for qubit in qubits]
    groups: list[list[int]] = []
    for qubit in qubits:
        for group in groups:
            if distances[qubit, group].min() >= _MIN_GROUP_DISTANCE:
                group.append(qubit)
                break
        else:
            groups.append([qubit])
    return groups


def _compute_monomials(axes: FloatArray) -> FloatArray:
    """Return the six products of two coordinates of each of `axes`, from shape (..., 2)."""
    polar, azimuth = np.moveaxis(axes, -1, 0)
    x = np.sin(polar) * np.cos(azimuth)
    y = np.sin(polar) * np.sin(azimuth)
    z = np.cos(polar)
    return np.stack([x * x, y * y, z * z, x * y, x * z, y * z], axis=-1)


def _minimize_response(responses: FloatArray) -> Axis:
    """Return the axis with the smallest rms response, or Z if its response is negligible.

    `responses` has the changes of the features for each of `_PROBE_AXES`, along its first axis.
    """
    from scipy.optimize import least_squares

    if not responses.size:
        return Z_AXIS
    responses = responses.reshape(len(_PROBE_AXES), -1)
    coefficients = np.linalg.solve(_compute_monomials(_PROBE_AXES), responses)
    # The triangular factor gives the same norms with six columns.
    factor = np.linalg.qr(coefficients.T, mode="r").T / np.sqrt(responses.shape[1])
    grid_norms = np.linalg.norm(_compute_monomials(_SEARCH_GRID) @ factor, axis=1)
    if grid_norms[0] < _NEGLIGIBLE_RESPONSE:
        return Z_AXIS
    factor /= grid_norms.max()
    start = _SEARCH_GRID[(grid_norms / grid_norms.max()).round(6).argmin()]
    solution = least_squares(lambda axis: _compute_monomials(axis) @ factor, start, gtol=1e-14)
    polar, azimuth = solution.x.round(6).tolist()
    return polar, azimuth
