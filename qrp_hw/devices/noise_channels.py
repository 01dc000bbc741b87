"""Noise channels, each available as a Pauli transfer matrix and as an Aer error.

A transfer matrix has rows and columns in the order I, X, Y, Z, with the first qubit changing
fastest, as in `qiskit.quantum_info.PTM`.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit.library import RZGate, RZZGate
from qiskit.quantum_info import PTM, Kraus

from qrp_hw.devices.aer_transfer_matrices import compute_error_ptm, compute_qiskit_ptm
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import InstructionCalibration, QubitCalibration
from qrp_hw.utils.array_types import ComplexArray, FloatArray
from qrp_hw.utils.paulis import build_pauli_basis, compute_kraus_transfer_matrix

if TYPE_CHECKING:
    from qiskit_aer.noise import QuantumError

# The matrices of Aer errors, by error ID and conversion. A search uses the same errors many times.
_ptm_cache: dict[tuple[str, object], FloatArray] = {}


class NoiseChannel:
    """The base class of the operations in a compiled step that are noise, not gates."""

    name = "noise"  # stored fingerprints hash it, for every subclass

    @property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, shape (4**qubits, 4**qubits)."""
        raise NotImplementedError

    @property
    def fingerprint_ptm(self) -> FloatArray:
        """The Pauli transfer matrix that stored fingerprints hash."""
        return self.ptm

    def to_aer_error(self) -> QuantumError:
        """Return the same channel as an Aer error."""
        raise NotImplementedError


@dataclass(frozen=True)
class Relaxation(NoiseChannel):
    """Thermal relaxation of one qubit towards |0>.

    Attributes:
        decay: The elapsed time divided by T1.
        dephasing: The elapsed time divided by T2.
    """

    decay: float
    dephasing: float

    @cached_property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix of T1 and T2 decay, shape (4, 4)."""
        z = math.exp(-self.decay)
        xy = math.exp(-self.dephasing)
        matrix = np.zeros((4, 4))
        matrix[0, 0] = 1
        matrix[1, 1] = matrix[2, 2] = xy
        matrix[3, 0] = 1 - z
        matrix[3, 3] = z
        return matrix

    def to_aer_error(self) -> QuantumError:
        """Return this channel as Aer's `thermal_relaxation_error`, with T2 capped at 2 T1."""
        t1 = 1 / self.decay if self.decay else math.inf
        return _import_aer_noise().thermal_relaxation_error(
            t1, min(1 / self.dephasing, 2 * t1), 1.0
        )


@dataclass(frozen=True)
class Depolarizing(NoiseChannel):
    """Replaces the state of `n_qubits` qubits by the maximally mixed state with `probability`."""

    probability: float
    n_qubits: int

    @cached_property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, which scales each non-identity Pauli by `1 - probability`."""
        matrix = np.eye(4**self.n_qubits) * (1 - self.probability)
        matrix[0, 0] = 1
        return matrix

    def to_aer_error(self) -> QuantumError:
        """Return this channel as Aer's `depolarizing_error`."""
        return _import_aer_noise().depolarizing_error(self.probability, self.n_qubits)


@dataclass(frozen=True)
class NoisyReset(NoiseChannel):
    """Resets a qubit to |1> with probability `error`, and otherwise to |0>."""

    error: float

    @property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, which maps every state to one with <Z> = `1 - 2 * error`."""
        return np.outer([1, 0, 0, 1 - 2 * self.error], [1.0, 0, 0, 0])

    def to_aer_error(self) -> QuantumError:
        """Return this channel as Aer's `reset_error`."""
        return _import_aer_noise().reset_error(1 - self.error, self.error)


@dataclass(frozen=True)
class StateDependentReset(NoiseChannel):
    """Measures a qubit, and leaves |1> with probability `error_from_0` or `error_from_1`."""

    error_from_0: float
    error_from_1: float

    @property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, which keeps `error_from_1 - error_from_0` of Z."""
        matrix = np.diag([1, 0, 0, self.error_from_1 - self.error_from_0])
        matrix[3, 0] = 1 - self.error_from_0 - self.error_from_1
        return matrix

    def to_aer_error(self) -> QuantumError:
        """Return an Aer error with the Kraus operators |after><before| of the transitions."""
        kets = np.eye(2)
        operators = [
            math.sqrt(probability) * np.outer(kets[after], kets[before])
            for before, error in enumerate((self.error_from_0, self.error_from_1))
            for after, probability in enumerate((1 - error, error))
            if probability
        ]
        return _import_aer_noise().QuantumError(Kraus(operators))


@dataclass(frozen=True)
class Dephasing(NoiseChannel):
    """Complete dephasing: a Z measurement whose outcome is discarded."""

    @property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, which keeps I and Z and removes X and Y."""
        return np.diag([1.0, 0, 0, 1])

    def to_aer_error(self) -> QuantumError:
        """Return an Aer error that applies Z with probability 1/2."""
        return _import_aer_noise().pauli_error([("I", 0.5), ("Z", 0.5)])


@dataclass(frozen=True)
class Precession(NoiseChannel):
    """A coherent error: a rotation by `angle` radians about Z, or about ZZ on two qubits."""

    angle: float
    n_qubits: int

    @property
    def _unitary(self) -> ComplexArray:
        """The matrix of `RZGate(angle)`, or of `RZZGate(angle)` on two qubits."""
        gate_class = RZGate if self.n_qubits == 1 else RZZGate
        return gate_class(self.angle).to_matrix()

    @cached_property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix of the rotation, shape (4**n_qubits, 4**n_qubits)."""
        weights = (1.0, math.cos(self.angle), math.sin(self.angle))
        return np.dot(weights, _compute_rotation_terms(self.n_qubits)).reshape(4**self.n_qubits, -1)

    def to_aer_error(self) -> QuantumError:
        """Return the rotation as Aer's `coherent_unitary_error`."""
        return _import_aer_noise().coherent_unitary_error(self._unitary)


@cache
def _compute_rotation_terms(n_qubits: int) -> FloatArray:
    """Return the flattened terms of the transfer matrix of RZ, or of RZZ on two qubits.

    The shape is (3, 16**n_qubits). The weights of the rows are 1, cos(angle) and sin(angle).
    """
    gate_class = RZGate if n_qubits == 1 else RZZGate
    identity, quarter_rotation, half_rotation = (
        compute_kraus_transfer_matrix(gate_class(k * math.pi / 2).to_matrix()[None]).round().ravel()
        for k in range(3)
    )
    constant_term = (identity + half_rotation) / 2
    return np.array([constant_term, identity - constant_term, quarter_rotation - constant_term])


@dataclass(frozen=True)
class CouplingPhase(NoiseChannel):
    """A diagonal unitary on two qubits, from their static ZZ coupling.

    Attributes:
        phases: The phases in radians of |00>, |01>, |10> and |11>, with the first qubit rightmost.
    """

    phases: tuple[float, ...]

    @cached_property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix of the unitary, shape (16, 16)."""
        basis = build_pauli_basis(2)
        element_phases = np.exp(1j * np.subtract.outer(self.phases, self.phases)).ravel()
        return ((basis.conj() * element_phases) @ basis.T).real / 4

    def to_aer_error(self) -> QuantumError:
        """Return the unitary as Aer's `coherent_unitary_error`."""
        unitary = np.diag(np.exp(1j * np.array(self.phases)))
        return _import_aer_noise().coherent_unitary_error(unitary)


@dataclass(frozen=True, eq=False)
class TransferMatrixChannel(NoiseChannel):
    """An arbitrary channel, defined by its Pauli transfer `matrix`."""

    matrix: FloatArray

    @property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix, which is `matrix`."""
        return self.matrix

    def to_aer_error(self) -> QuantumError:
        """Return an Aer error with the Kraus operators of `matrix`."""
        return _import_aer_noise().QuantumError(Kraus(PTM(self.matrix)))


@dataclass(frozen=True, eq=False)
class AerError(NoiseChannel):
    """A `QuantumError` from a user's Aer noise model."""

    error: QuantumError

    @cached_property
    def ptm(self) -> FloatArray:
        """The Pauli transfer matrix of `error`."""
        return self._convert_error(compute_error_ptm)

    @property
    def fingerprint_ptm(self) -> FloatArray:
        """`ptm` from Qiskit's slower conversion, whose rounding errors stored run keys include."""
        return self._convert_error(compute_qiskit_ptm)

    def _convert_error(self, convert: Callable[[QuantumError], FloatArray]) -> FloatArray:
        """Return `convert(error)`, cached until `error` is garbage-collected."""
        key = (self.error.id, convert)
        matrix = _ptm_cache.get(key)
        if matrix is None:
            matrix = _ptm_cache[key] = convert(self.error)
            weakref.finalize(self.error, _ptm_cache.pop, key, None)
        return matrix

    def to_aer_error(self) -> QuantumError:
        """Return the wrapped Aer error."""
        return self.error


def build_relaxation_channel(
    device: Calibration, qubit: int, duration_dt: float, *, during_readout: bool = False
) -> Relaxation:
    """Return the relaxation of the physical `qubit` over `duration_dt`, with T2 capped at 2 T1.

    If `during_readout` is True, a neighbour is being measured and reset, so the qubit's
    `t1_reading` and `t2_reading` apply where they are calibrated.
    """
    calibration = device.qubits[qubit]
    t1, t2 = _get_coherence_times(calibration, calibration.t2, during_readout=during_readout)
    seconds = duration_dt * device.dt
    return Relaxation(seconds / t1, seconds / t2)


def build_idle_channel(
    device: Calibration, qubit: int, duration_dt: float, *, during_readout: bool = False
) -> Relaxation:
    """Return the relaxation of the physical `qubit` in a delay, scaled by the noise strength.

    Its T2 is the first that is calibrated of `t2_reading` (if `during_readout` is True), `t2_idle`
    and `t2`. The factor `dephasing` scales the rate beyond that of `t2`, and `idle` the remainder.
    """
    calibration = device.qubits[qubit]
    idle_t2 = calibration.t2_idle or calibration.t2
    t1, t2 = _get_coherence_times(calibration, idle_t2, during_readout=during_readout)
    strength = device.strength
    idle_seconds = duration_dt * strength.idle * device.dt
    decay = idle_seconds / t1
    dephasing = idle_seconds / t2
    excess_rate = 1 / t2 - 1 / min(calibration.t2 or math.inf, 2 * t1)
    excess_factor = strength.get_factor("dephasing") - strength.idle
    dephasing += excess_factor * excess_rate * duration_dt * device.dt
    return Relaxation(decay, max(dephasing, decay / 2))


def _get_coherence_times(
    calibration: QubitCalibration, t2: float | None, *, during_readout: bool
) -> tuple[float, float]:
    """Return T1 and `t2` in seconds, or the calibrated times during readout, with T2 <= 2 T1.

    A time that the device does not report is infinite.
    """
    t1 = calibration.t1 or math.inf
    if during_readout:
        t1 = calibration.t1_reading or t1
        t2 = calibration.t2_reading or t2
    return t1, min(t2 or math.inf, 2 * t1)


def compute_reset_errors(
    device: Calibration, qubit: int, reset_count: int = 1
) -> tuple[float, float]:
    """Return the probabilities of |1> after `reset_count` resets of |0>, and of |1>.

    They include the noise strength. Consecutive resets of the physical `qubit` are composed, but a
    calibrated `double_reset_error` replaces the first probability.
    """
    calibration = device.qubits[qubit]
    strength = device.strength
    single_error = min(1.0, strength.reset * calibration.reset_error)
    single_memory = 0.0
    if calibration.reset_error_from_1 is not None:
        difference = calibration.reset_error_from_1 - calibration.reset_error
        scaled_difference = strength.get_factor("reset_memory") * difference
        single_memory = min(max(scaled_difference, -single_error), 1 - single_error)
    error = single_error * sum(single_memory**power for power in range(reset_count))
    if reset_count > 1 and calibration.double_reset_error is not None:
        error = min(1.0, strength.reset * calibration.double_reset_error)
    return error, min(max(error + single_memory**reset_count, 0.0), 1.0)


def build_detuning_channel(device: Calibration, qubit: int, duration_dt: float) -> Precession:
    """Return the Z rotation that the detuning of the physical `qubit` causes in `duration_dt`."""
    hertz = device.strength.get_factor("detuning") * device.qubits[qubit].detuning
    return Precession(math.tau * hertz * duration_dt * device.dt, 1)


def build_zz_channel(device: Calibration, pair: Sequence[int], duration_dt: float) -> Precession:
    """Return the ZZ rotation that the coupling of a physical `pair` causes in `duration_dt`."""
    hertz = device.strength.get_factor("zz") * device.zz_of(*pair)
    return Precession(math.pi * hertz * duration_dt * device.dt, 2)


def build_depolarizing_channel(device: Calibration, gate: InstructionCalibration) -> Depolarizing:
    """Return the depolarizing channel for the error of `gate` that relaxation does not explain.

    Its probability is multiplied by `device.strength.gates`, and capped at 1.
    """
    dimension = 2 ** len(gate.qubits)
    process_fidelity = 1.0
    for qubit in gate.qubits:
        relaxation = build_relaxation_channel(device, qubit, gate.duration or 0)
        ptm_trace = 1 + 2 * math.exp(-relaxation.dephasing) + math.exp(-relaxation.decay)
        process_fidelity *= ptm_trace / 4
    average_fidelity = (dimension * process_fidelity + 1) / (dimension + 1)
    excess_error = max(0.0, (gate.error or 0.0) - (1 - average_fidelity))
    probability = 0.0
    if excess_error:
        scaled_error = device.strength.gates * dimension * excess_error
        probability = scaled_error / (dimension * average_fidelity - 1)
    return Depolarizing(min(probability, 1.0), len(gate.qubits))


def _import_aer_noise() -> ModuleType:
    """Return `qiskit_aer.noise`, which is imported on first use because Aer loads slowly."""
    return import_module("qiskit_aer.noise")
