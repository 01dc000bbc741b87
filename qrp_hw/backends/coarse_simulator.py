"""A simulator that uses the smallest clusters, for repeated runs of a wide reservoir."""

import math
from collections.abc import Hashable
from typing import override

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.engine import ClusterShots, Engine
from qrp_hw.utils.array_types import ByteArray

type _SamplerCache = dict[Hashable, ClusterShots | None]


class _CoarseEngine(Engine):
    """An engine with the smallest clusters, which fits the distribution of its shots only once.

    Args:
        step: The compiled step.
        inputs: The input rows.
        samplers: The cache of samplers, which all engines of one simulator share.
    """

    def __init__(self, step: Step, inputs: Inputs, samplers: _SamplerCache) -> None:
        super().__init__(step, inputs, "cluster", math.inf)
        self._samplers = samplers

    @override
    def plan_cluster_shots(
        self,
        basis: dict[int, int],
        pauli_codes: ByteArray,
        chunks: Chunks,
        shots: int,
        *,
        is_streamed: bool,
    ) -> ClusterShots | None:
        """Return the cached result of `Engine.plan_cluster_shots`, for any number of `shots`."""
        measurement_key = (tuple(basis.items()), pauli_codes.tobytes())
        key = (self._step, self._inputs, measurement_key, chunks.tobytes(), is_streamed)
        if key not in self._samplers:
            self._samplers[key] = super().plan_cluster_shots(
                basis, pauli_codes, chunks, shots, is_streamed=is_streamed
            )
        return self._samplers[key]


class CoarseSimulator(Simulator):
    """`backend`, with the smallest clusters for each step of at least `min_qubits` qubits.

    It skips the search for converged clusters, which takes most of a simulation's time. Its values
    have an unknown error, so use only their differences.
    """

    def __init__(self, backend: Simulator, min_qubits: int) -> None:
        """Copy the noise, method and tolerance of `backend`."""
        method = backend.simulation_method
        super().__init__(backend.noise, method.name, tolerance=method.tolerance)
        self._min_qubits = min_qubits
        self._samplers: _SamplerCache = {}

    def create_engine(self, program: Program, step: Step) -> Engine:
        """Return the engine of `step` on the inputs of `program`."""
        if step.reservoir.n_qubits < self._min_qubits:
            return super().create_engine(program, step)
        return _CoarseEngine(step, program.inputs, self._samplers)


def build_coarse_simulator(program: Program, backend: Simulator) -> CoarseSimulator | None:
    """Return the coarse form of `backend`, or None if it simulates each step of `program` whole."""
    method = backend.simulation_method.name
    qubit_counts = [step.reservoir.n_qubits for step in program.steps]
    min_qubits = None
    for qubit_count in sorted(set(qubit_counts), reverse=True):
        step_index = qubit_counts.index(qubit_count)
        engine = Engine(program.steps[step_index], program.inputs, method, math.inf)
        job = engine.plan_values(program.layout.get_measurements(step_index), program.chunks)
        if not job.truncation_error:
            break
        min_qubits = qubit_count
    return None if min_qubits is None else CoarseSimulator(backend, min_qubits)
