"""Qiskit Aer as a backend: real circuits, with measurement and reset at every step."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from qrp_hw.backends.aer_circuits import MPS_METHOD, AerCircuitBuilder
from qrp_hw.backends.base import Progress
from qrp_hw.backends.simulated import Simulated
from qrp_hw.backends.truncation_errors import report_truncation_error
from qrp_hw.compiler.layout import Placement
from qrp_hw.compiler.open_loop import build_open_loop
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.noise_spec import NoiseLike
from qrp_hw.exceptions import InputError
from qrp_hw.programs.crosstalk_selection import plan_crosstalk
from qrp_hw.programs.observables import Observables
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.programs.seed_keys import compute_variant_key
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange, pack_shots
from qrp_hw.simulation.chunks import count_output_rows, merge_chunks
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.array_types import ByteArray, FloatArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.validation import validate_choice

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.result import Result

_MAX_BATCH_BITS = 2**25
_BYTES_PER_AMPLITUDE = 16
_MPS_ARGUMENT = f", method={MPS_METHOD!r})"
# Aer's memory check assumes the largest possible bond dimensions, and so refuses 40 qubits.
MPS_OPTIONS = {"max_memory_mb": -1, "matrix_product_state_truncation_threshold": 1e-8}


class Aer(Simulated):
    """A backend that runs the same compiled steps as `Simulator` in Qiskit Aer, far more slowly.

    Each reservoir is a separate circuit, with a noise model for only its qubits. So only the static
    part of crosstalk is included, and `Features.truncation_error` estimates the remainder.

    Args:
        noise: None, a `Calibration`, an Aer `NoiseModel`, a `Noise`, or text such as "fez",
            "fez*0.5" and "fez+damping:0.01". A list adds channels to one device or noise model.
        method: "automatic" simulates a state vector or a density matrix. "matrix_product_state"
            samples shots of wider reservoirs, and gives no exact values. Its time and memory grow
            with the entanglement, and have no limit.
        placement: With a `Calibration`: pinned qubits, a gap between reservoirs, or copies.
        limits: With a `Calibration`: the size limits of a job, which determine how the series is
            split into circuits.
        rep_delay: With a `Calibration`: the seconds between two shots, which change only the
            estimated QPU time. None means the device's default.
        allow_uncoupled: With a `NoiseModel`: run gates on qubits that it does not couple, without
            error. By default such gates raise `InputError`.
    """

    kind = "Aer"

    def __init__(
        self,
        noise: NoiseLike = None,
        method: str = "automatic",
        *,
        placement: Placement | None = None,
        limits: Limits | None = None,
        rep_delay: float | None = None,
        allow_uncoupled: bool = False,
    ) -> None:
        """Validate `method`, and store it with the options of every simulated backend."""
        validate_choice("method", method, ("automatic", MPS_METHOD))
        self.method = method
        super().__init__(
            noise,
            placement=placement,
            limits=limits,
            rep_delay=rep_delay,
            allow_uncoupled=allow_uncoupled,
        )

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> Self:
        """Rebuild the backend of `run`, with its stored noise and method."""
        backend = super().from_stored_run(run)
        if run.manifest.description.endswith(_MPS_ARGUMENT):
            backend.method = MPS_METHOD
        return backend

    def get_identity(self, request: Request) -> list[object]:
        """Return the identity of any backend, and `method` unless it is the default.

        :meta private:
        """
        identity = super().get_identity(request)
        if self.method == MPS_METHOD:
            identity.append({"method": self.method})
        return identity

    def __repr__(self) -> str:
        if self.method == MPS_METHOD:
            return super().__repr__().removesuffix(")") + _MPS_ARGUMENT
        return super().__repr__()

    def exact(self, program: Program, progress: Progress) -> FloatArray:
        """Return the infinite-shot values of `program.steps`, shape (rows, features)."""
        if self.method == MPS_METHOD:
            raise InputError(
                f'Aer with method="{MPS_METHOD}" only samples shots. Give shots, or use Simulator '
                "for exact values."
            )
        _report_omitted_crosstalk(program)
        step_values = []
        for index in range(len(program.steps)):
            builder = _create_builder(program, index, None)
            step_values.append(_compute_step_values(program, builder, index, progress))
        return program.layout.combine_step_values(step_values)

    def sample_variant(
        self, program: Program, shot_ranges: Sequence[ShotRange], seed: int, progress: Progress
    ) -> Iterator[ShotBatch]:
        """Yield the shots of `shot_ranges` in batches, for one version of the circuits.

        `program` is a result of `Program.get_variant`, such as one noise scale of ZNE. `progress`
        is called with each further finished fraction.

        :meta private:
        """
        _report_omitted_crosstalk(program)
        builders = [
            _create_builder(program, index, seed, uses_mps=self.method == MPS_METHOD)
            for index in range(len(program.steps))
        ]
        total_work = len(builders) * sum(_count_row_shots(item) for item in shot_ranges)
        for shot_range in shot_ranges:
            for batch_range in _split_shot_range(program, shot_range):
                step_bits = []
                for step_index, builder in enumerate(builders):
                    step_bits.append(_sample_step(program, step_index, builder, batch_range, seed))
                    progress(_count_row_shots(batch_range) / total_work)
                yield ShotBatch(batch_range, np.hstack(step_bits))


def _report_omitted_crosstalk(program: Program) -> None:
    """Report the error from the dynamic crosstalk of `program`, which separate circuits omit."""
    report_truncation_error(plan_crosstalk(program, tolerance=math.inf).error)


def _create_builder(
    program: Program, step_index: int, seed: int | None, *, uses_mps: bool = False
) -> AerCircuitBuilder:
    """Return the circuit builder of one step, for shots with `seed`, or for exact values if None.

    Any feedback is simulated first, and becomes further columns of the builder's inputs.
    `uses_mps` selects a matrix product state for the shots.
    """
    step = program.steps[step_index]
    bases = program.layout.observables[step_index].bases
    if not uses_mps:
        n_qubits = step.reservoir.n_qubits
        _check_state_memory((4.0 if seed is None else 2.0) ** n_qubits, n_qubits)
    if seed is None:  # `_compute_mean_parities` applies the readout errors
        step = replace(step, readout_errors={})
    if not step.reservoir.feedback:
        return AerCircuitBuilder(step, program.inputs, bases, uses_mps=uses_mps)
    open_step, inputs = build_open_loop(step, program.inputs)
    feedback_count = len(step.reservoir.feedback)
    for start, _, stop in program.chunks.tolist():
        if stop % inputs.steps:  # the series has a further row
            builder = AerCircuitBuilder(open_step, inputs, bases, uses_mps=uses_mps)
            estimates = _estimate_feedback(program, step_index, builder, (start, stop), seed)
            inputs.values[stop, -feedback_count:] = estimates
    return AerCircuitBuilder(open_step, inputs, bases, uses_mps=uses_mps)


def _estimate_feedback(
    program: Program,
    step_index: int,
    builder: AerCircuitBuilder,
    rows: tuple[int, int],
    seed: int | None,
) -> FloatArray:
    """Return the feedback observables of one step after the (start, stop) `rows`.

    They are exact if `seed` is None, and otherwise come from the shots that the run will return.
    """
    step = program.steps[step_index]
    start, stop = rows
    basis_index = step.reservoir.virtual_nodes - 1  # the last node of the first basis
    basis = program.layout.get_basis(step_index, basis_index)
    pauli_codes = Observables(step.reservoir, tuple(step.reservoir.feedback.values())).pauli_codes
    if seed is None:
        circuit = builder.build_circuit(start, stop - 1, stop, basis, exact=True)
        saved_data = _run_circuit(builder, circuit, "density_matrix", shots=1, seed=0).data(0)
        parities = _compute_mean_parities(pauli_codes, basis, step.readout_errors)
        return np.array(saved_data[str(stop - 1)]) @ parities
    shots = program.shots_per_circuit or 1
    parities = _compute_mean_parities(pauli_codes, basis, {})
    totals = np.zeros(len(pauli_codes))
    shot_range = ShotRange(start, stop - 1, stop, 0, basis_index, 0, shots)
    for batch_range in _split_shot_range(program, shot_range):
        words = _sample_step(program, step_index, builder, batch_range, seed)[0]
        bits = np.unpackbits(words.view(np.uint8), 1, batch_range.shots, "little")
        totals += parities[2 ** np.arange(len(basis)) @ bits].sum(axis=0)
    return totals / shots


def _compute_step_values(
    program: Program, builder: AerCircuitBuilder, step_index: int, progress: Progress
) -> FloatArray:
    """Return the values of one step of `program`, shape (rows, virtual nodes * observables).

    It simulates the density matrices of the circuits of `builder`, and includes readout errors.
    Padding rows that no circuit runs are NaN.
    """
    step = program.steps[step_index]
    observables = program.layout.observables[step_index]
    node_count = step.reservoir.virtual_nodes
    values = np.full((program.inputs.rows, node_count, len(observables.labels)), np.nan)
    # Rotating a hidden qubit or ending at a virtual node would change later steps, so those chunks
    # cannot be merged.
    chunks = program.chunks if observables.needs_replay else merge_chunks(program.chunks)
    output_row_count = count_output_rows(chunks)
    pass_count = len(observables.bases) * node_count * len(program.steps)
    for basis_index, basis in enumerate(observables.bases):
        columns = np.flatnonzero(observables.basis_indices == basis_index)
        pauli_codes = observables.pauli_codes[columns]
        parities = _compute_mean_parities(pauli_codes, basis, step.readout_errors)
        for node, (start, output_start, stop) in product(range(node_count), chunks.tolist()):
            circuit = builder.build_circuit(start, output_start, stop, basis, node, exact=True)
            saved_data = _run_circuit(builder, circuit, "density_matrix", shots=1, seed=0).data(0)
            probabilities = [saved_data[str(row)] for row in range(output_start, stop)]
            values[output_start:stop, node, columns] = np.array(probabilities) @ parities
            progress((stop - output_start) / output_row_count / pass_count)
    return values.reshape(program.inputs.rows, -1)


def _count_row_shots(shot_range: ShotRange) -> int:
    """Return the simulated rows of `shot_range` times its shots, as a measure of work."""
    return shot_range.shots * (shot_range.stop - shot_range.start)


def _split_shot_range(program: Program, shot_range: ShotRange) -> Iterator[ShotRange]:
    """Yield slices of the shots of `shot_range`, with about `_MAX_BATCH_BITS` outcomes at most."""
    row_width = program.layout.get_bit_offsets(shot_range.basis)[-1]
    bits_per_shot = (shot_range.stop - shot_range.output_start) * row_width
    batch_size = max(64, _MAX_BATCH_BITS // bits_per_shot)
    stop_shot = shot_range.first_shot + shot_range.shots
    for first_shot in range(shot_range.first_shot, stop_shot, batch_size):
        yield shot_range.slice_shots(first_shot, min(first_shot + batch_size, stop_shot))


def _sample_step(
    program: Program, step_index: int, builder: AerCircuitBuilder, shot_range: ShotRange, seed: int
) -> NDArray[np.uint64]:
    """Run the circuit of `shot_range` in Aer, for the reservoir `program.steps[step_index]`.

    `builder` builds that reservoir's circuits, and Aer's seed derives from the run's `seed`. The
    result has shape (output rows, measured qubits, words of 64 shots).
    """
    start, output_start, stop, _, basis_index, first_shot, shots = shot_range
    series_index, series_row = divmod(output_start, program.inputs.steps)
    # Aer seeds shot k with seed + k, so seeds must lie far apart.
    variant_key = compute_variant_key(program)
    spawn_key = (basis_index, variant_key, step_index, series_index, series_row, first_shot)
    state = np.random.SeedSequence(seed, spawn_key=spawn_key).generate_state(1, np.uint64)
    aer_seed = int(state[0]) >> 2

    basis = program.layout.get_basis(step_index, basis_index)
    node = program.layout.get_node(step_index, basis_index)
    circuit = builder.build_circuit(start, output_start, stop, basis, node)
    result = _run_circuit(builder, circuit, builder.method, shots, aer_seed)
    outcomes = _parse_outcomes(result.data(0)["memory"], circuit.num_clbits)
    return pack_shots(outcomes.T.reshape(stop - output_start, -1, shots))


def _check_state_memory(amplitude_count: float, n_qubits: int) -> None:
    """Raise `TooLargeError` if a state of `amplitude_count` complex numbers exceeds the memory."""
    require_memory(
        _BYTES_PER_AMPLITUDE * amplitude_count,
        f"Aer's state of {n_qubits} qubits",
        f'Use fewer qubits, or Simulator, or a few shots of Aer with method="{MPS_METHOD}".',
    )


def _run_circuit(
    builder: AerCircuitBuilder, circuit: QuantumCircuit, method: str, shots: int, seed: int
) -> Result:
    """Run `circuit` with Aer's simulation `method` and the noise model of `builder`."""
    from qiskit_aer import AerSimulator

    options = MPS_OPTIONS if method == MPS_METHOD else {}
    # Truncating idle qubits has given wrong saved values.
    simulator = AerSimulator(
        method=method, noise_model=builder.noise_model, enable_truncation=False, **options
    )
    result = simulator.run(circuit, shots=shots, seed_simulator=seed, memory=True).result()
    if not result.success:
        raise InputError(f"Aer could not run this reservoir: {result.status}. Try Simulator.")
    return result


def _parse_outcomes(memory: Iterable[str], n_bits: int) -> ByteArray:
    """Convert Aer's hexadecimal outcomes to an array of shape (shots, n_bits), bit 0 first."""
    bytes_per_shot = -(-n_bits // 8)
    content = b"".join(int(outcome, 16).to_bytes(bytes_per_shot, "little") for outcome in memory)
    packed = np.frombuffer(content, np.uint8).reshape(-1, bytes_per_shot)
    return np.unpackbits(packed, axis=1, count=n_bits, bitorder="little")


def _compute_mean_parities(
    pauli_codes: ByteArray, basis: dict[int, int], readout_errors: Mapping[int, tuple[float, float]]
) -> FloatArray:
    """Return the mean measured value of each Pauli observable, given each error-free bitstring.

    Args:
        pauli_codes: Shape (observables, qubits). 0 is the identity, and others are in the parity.
        basis: Its keys are the measured qubits, in bit order.
        readout_errors: (P(1 given 0), P(0 given 1)) by qubit. A missing qubit has no error.

    Returns:
        Shape (2**len(basis), observables), in [-1, 1].
    """
    outcomes = np.arange(2 ** len(basis))
    parities = np.ones((len(outcomes), len(pauli_codes)))
    for bit_index, qubit in enumerate(basis):
        prob_meas1_prep0, prob_meas0_prep1 = readout_errors.get(qubit, (0.0, 0.0))
        mean_by_bit = np.array([1 - 2 * prob_meas1_prep0, 2 * prob_meas0_prep1 - 1])
        means = mean_by_bit[(outcomes >> bit_index) & 1]
        parities[:, pauli_codes[:, qubit] > 0] *= means[:, None]
    return parities
