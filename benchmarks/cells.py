"""The workloads of the simulator benchmark. Each cell is one row of its table."""

from dataclasses import dataclass, replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import RXGate
from qiskit.quantum_info import Kraus, random_quantum_channel
from qiskit_aer import noise as aer

import qrp_hw

ONE_QUBIT_GATES = ["u", "ry", "rx", "rz"]
TWO_QUBIT_GATES = ["cz", "rzz"]


def _append_feedback(step, target, measured):
    step.measure(measured, 0)
    with step.if_test((step.clbits[0], 1)):
        step.rx(1.0, target)


def _append_feedback_channel(step, target, measured):
    branches = [np.eye(2), RXGate(1.0).to_matrix()]
    operators = [np.kron(np.diag(np.eye(2)[bit]), branches[bit]) for bit in (0, 1)]
    step.append(Kraus(operators), [target, measured])


def _append_measurement(step, _, qubit):
    step.measure(qubit, 0)
    step.id(qubit)


def _append_random_channel(step, *qubits):
    step.append(Kraus(random_quantum_channel(4, rank=3, seed=0)), qubits)


# Each function appends an operation to a step, given its last two qubits.
OPERATIONS = {
    "reset": lambda step, _, qubit: step.reset(qubit),
    "measure": _append_measurement,
    "if_test": _append_feedback,
    "damping": lambda step, _, qubit: step.append(aer.amplitude_damping_error(0.2), [qubit]),
    "kraus": _append_random_channel,
    "measure channel": lambda step, _, qubit: step.append(aer.phase_damping_error(1), [qubit]),
    "if_test channel": _append_feedback_channel,
}


def _insert_operation(step, operation):
    """Return `step` with `operation`, a key of `OPERATIONS`, after half of its gates."""
    result = QuantumCircuit(step.num_qubits, int(operation in ("measure", "if_test")))
    for index, instruction in enumerate(step.data):
        if index == len(step.data) // 2:
            OPERATIONS[operation](result, step.num_qubits - 2, step.num_qubits - 1)
        result.append(instruction)
    return result


@dataclass(frozen=True)
class Cell:
    """One benchmark workload.

    Attributes:
        family: The name of a reservoir family in `qrp_hw`.
        accessible: The number of accessible qubits.
        hidden: The number of hidden qubits.
        noise: "none", "2q" or "all" (Aer noise models on those gates), or "fez".
        steps: The length of each input series.
        shots: The number of shots, or None for exact values.
        is_interleaved: Whether accessible and hidden qubits alternate along the chain.
        is_driven: Whether the input also rotates every qubit halfway through the step.
        reservoir_count: The number of reservoirs.
        series_count: The number of input series.
        operation: A key of `OPERATIONS`, which is inserted halfway through the step, or "".
    """

    family: str
    accessible: int
    hidden: int
    noise: str
    steps: int
    shots: int | None = None
    is_interleaved: bool = False
    is_driven: bool = False
    reservoir_count: int = 1
    series_count: int = 1
    operation: str = ""

    @property
    def name(self):
        """The text of the table's first column."""
        parts = [f"{self.family} {self.accessible}+{self.hidden}"]
        if self.is_interleaved:
            parts.append("interleaved")
        if self.is_driven:
            parts.append("driven")
        if self.operation:
            parts.append(f"with {self.operation}")
        if self.reservoir_count > 1:
            parts.append(f"{self.reservoir_count} reservoirs")
        if self.series_count > 1:
            parts.append(f"{self.series_count} series")
        return ", ".join(parts)

    def build_reservoirs(self, seed):
        """Return the cell's reservoirs, with consecutive seeds from `seed`."""
        return [self._build_reservoir(seed + index) for index in range(self.reservoir_count)]

    def _build_reservoir(self, seed):
        """Return the family's reservoir for `seed`, made driven or interleaved as requested."""
        options = {"disorder": 0.2} if self.family == "ising" else {}
        base = getattr(qrp_hw, self.family)(self.accessible, self.hidden, seed=seed, **options)
        step = base.step.copy()
        qubits = list(range(base.n_qubits))
        if self.is_driven:
            step = base.step.copy_empty_like()
            for index, instruction in enumerate(base.step.data):
                if index == len(base.step.data) // 2:
                    for qubit in qubits:
                        step.rx((0.5 + qubit / 4) * base.channels[0], qubit)
                step.append(instruction)
        if self.operation:
            step = _insert_operation(step, self.operation)
        if self.is_interleaved:
            qubits = [*qubits[1::2], *qubits[::2]]
        return qrp_hw.Reservoir(step, qubits[: self.accessible], base.encoding)

    def list_peer_cells(self):
        """Return the equivalent cells, of which Aer is timed on the fastest.

        Aer samples a measurement, so its exact values need the same operation as a channel.
        """
        if self.noise == "fez" or f"{self.operation} channel" not in OPERATIONS:
            return [self]
        channel_cell = replace(self, operation=f"{self.operation} channel")
        return [self, channel_cell] if self.shots else [channel_cell]

    def generate_inputs(self, seed):
        """Return uniform random inputs of shape (series, steps, 1)."""
        return np.random.default_rng(seed).random((self.series_count, self.steps, 1))

    def build_noise(self):
        """Return a new calibration or Aer noise model for `Simulator`, or None without noise."""
        if self.noise == "none":
            return None
        if self.noise == "fez":
            return qrp_hw.Calibration.load("fez")
        model = aer.NoiseModel([*ONE_QUBIT_GATES, *TWO_QUBIT_GATES, "unitary"])
        noisy_gates = list(TWO_QUBIT_GATES)
        if self.family == "alternating":
            noisy_gates.append("unitary")
        model.add_all_qubit_quantum_error(aer.depolarizing_error(0.01, 2), noisy_gates)
        if self.noise == "all":
            relaxation = aer.thermal_relaxation_error(100, 80, 0.1)
            model.add_all_qubit_quantum_error(relaxation, ONE_QUBIT_GATES)
        return model


def _iterate_cells():
    """Yield the cells in the order of the table: exact values, shots, then dynamic steps."""
    default_steps = {2: 100_000, 4: 100_000, 6: 30_000, 8: 5000, 10: 1000, 12: 200}
    for qubit_count, step_count in default_steps.items():
        for noise in ("none", "2q", "fez"):
            # On a device, a step of 12 qubits takes hundreds of times as long.
            steps = 50 if (qubit_count, noise) == (12, "fez") else step_count
            yield Cell("brickwall", qubit_count // 2, qubit_count // 2, noise, steps)
    for size in ((1, 5), (5, 1), (2, 6), (6, 2), (2, 8), (2, 10), (9, 3)):
        step_count = min(default_steps[sum(size)], 100 * 4 ** (11 - size[1]))
        yield Cell("brickwall", *size, "all", step_count)
    for qubit_count in (4, 6, 8, 10, 12):
        yield Cell(
            "brickwall",
            qubit_count // 2,
            qubit_count // 2,
            "2q",
            default_steps[qubit_count],
            is_interleaved=True,
        )
    for qubit_count in (4, 6, 8):
        yield Cell(
            "brickwall",
            qubit_count // 2,
            qubit_count // 2,
            "fez",
            default_steps[qubit_count],
            is_driven=True,
        )
        yield Cell(
            "alternating", qubit_count // 2, qubit_count // 2, "2q", default_steps[qubit_count]
        )
        yield Cell("haar", qubit_count // 2, qubit_count // 2, "none", default_steps[qubit_count])
    for qubit_count, step_count in ((4, 100_000), (6, 30_000), (8, 2000), (10, 100), (12, 10)):
        yield Cell("ising", qubit_count // 2, qubit_count // 2, "2q", step_count)
    yield Cell("ising", 3, 3, "fez", 5000)
    yield Cell("ising", 4, 4, "fez", 200)
    yield Cell("ising", 5, 5, "none", 1000)
    yield Cell("haar", 2, 2, "fez", 100_000)
    yield Cell("haar", 4, 4, "all", 5000)
    yield Cell("haar", 5, 5, "none", 1000)
    yield Cell("brickwall", 1, 1, "fez", 10_000, reservoir_count=48)
    yield Cell("brickwall", 3, 3, "fez", 10_000, reservoir_count=16)
    yield Cell("brickwall", 3, 3, "2q", 100, series_count=300)
    for size in ((1, 1), (2, 2), (3, 3)):
        for noise in ("none", "2q", "fez"):
            yield Cell("brickwall", *size, noise, 100)
    for size, step_count in (((1, 1), 100_000), ((2, 2), 10_000), ((3, 3), 5000)):
        for noise in ("none", "2q", "fez"):
            yield Cell("brickwall", *size, noise, step_count, 4096)
    yield Cell("brickwall", 3, 3, "2q", 5000, 4096, is_interleaved=True)
    yield Cell("brickwall", 3, 3, "fez", 5000, 4096, is_interleaved=True)
    yield Cell("brickwall", 3, 3, "fez", 2000, 4096, is_driven=True)
    yield Cell("ising", 3, 3, "2q", 5000, 4096)
    yield Cell("alternating", 3, 3, "fez", 5000, 4096)
    yield Cell("haar", 3, 3, "none", 2000, 4096)
    for size in ((4, 4), (5, 5), (6, 6)):
        for noise in ("2q", "fez"):
            yield Cell("brickwall", *size, noise, 100, 4096)
    yield Cell("ising", 5, 5, "2q", 100, 1024)
    yield Cell("haar", 5, 5, "none", 100, 1024)
    yield Cell("brickwall", 1, 1, "fez", 10_000, 4096, reservoir_count=48)
    yield Cell("brickwall", 3, 3, "2q", 100, 4096, series_count=30)
    yield Cell("brickwall", 3, 3, "2q", 100, 100)
    for step_count, shots in ((30_000, None), (300, 4096)):
        for operation in ("reset", "measure", "if_test", "damping", "kraus"):
            yield Cell("brickwall", 1, 1, "none", step_count, shots, operation=operation)
            for noise in ("none",) if operation == "kraus" else ("none", "fez"):
                yield Cell("brickwall", 3, 3, noise, step_count, shots, operation=operation)


CELLS = list(_iterate_cells())
