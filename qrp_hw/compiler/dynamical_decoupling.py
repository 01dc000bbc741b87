"""Schedule the idle window of the hidden qubits, with or without dynamical decoupling.

The idle window is the time in which the accessible qubits are rotated, measured and reset.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import rustworkx as rx
from qiskit.circuit import Delay
from qiskit.circuit.library import XGate

from qrp_hw.compiler.compiled_step import Gates
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import FloatArray

# Two staggered sequences, as the quarters of the idle window after which an X pulse is applied.
# Each cancels a static detuning. Neighbours with different sequences also cancel their ZZ coupling.
_PULSE_SEQUENCES = ((1, 3), (2, 4))


def schedule_idle_window(
    reservoir: Reservoir,
    scheduler: Scheduler,
    duration_dt: int,
    *,
    decoupled: bool,
    during_readout: bool = True,
) -> Gates:
    """Schedule the hidden qubits for the time in which the others are measured and reset.

    Args:
        reservoir: Provides the hidden qubits, which are not measured.
        scheduler: Provides the physical qubits and their calibration.
        duration_dt: The length of the idle time in `dt`.
        decoupled: Whether each hidden qubit gets two X pulses for dynamical decoupling.
        during_readout: False for a window in which the other qubits only have gates.

    Returns:
        The delays and pulses with their noise.

    Raises:
        InputError: The pulses do not fit.
    """
    hidden_qubits = reservoir.hidden
    gates: list[Gate] = []
    if decoupled:
        for qubit, index in _assign_pulse_sequences(hidden_qubits, scheduler).items():
            gates += _build_pulse_sequence(qubit, scheduler, duration_dt, _PULSE_SEQUENCES[index])
    return scheduler.schedule_with_noise(
        gates, hidden_qubits, duration_dt, during_readout=during_readout
    )


def _assign_pulse_sequences(hidden_qubits: Sequence[int], scheduler: Scheduler) -> dict[int, int]:
    """Return which of the two staggered decoupling sequences, 0 or 1, each hidden qubit uses.

    Qubits that share a coupler on the device of `scheduler` get different sequences if possible,
    which cancels their ZZ coupling. If the device's couplers form a bipartite graph, the sequence
    depends only on the physical qubit, so that this also holds between different reservoirs.
    """
    device_colours = _colour_device(scheduler.device)
    if device_colours is not None:
        return {qubit: device_colours[scheduler.physical[qubit]] for qubit in hidden_qubits}
    graph = rx.PyGraph()
    graph.add_nodes_from(hidden_qubits)
    physical_qubits = [scheduler.physical[qubit] for qubit in hidden_qubits]
    for first, second in combinations(range(len(hidden_qubits)), 2):
        physical_pair = tuple(sorted((physical_qubits[first], physical_qubits[second])))
        if physical_pair in scheduler.device.couplers:
            graph.add_edge(first, second, None)
    colours = rx.two_color(graph) or rx.graph_greedy_color(graph)
    return {qubit: colours[index] % 2 for index, qubit in enumerate(hidden_qubits)}


@lru_cache(maxsize=8)
def _colour_device(device: Calibration) -> dict[int, int] | None:
    """Return 0 or 1 for each physical qubit, different across each coupler, or None if impossible.

    Faulty couplers count too, so that a new calibration changes no colour. The result is also None
    without `continuous_zz`, so that stored runs keep their pulses.
    """
    if not device.continuous_zz:
        return None
    graph = rx.PyGraph()
    graph.add_nodes_from(range(len(device.qubits)))
    graph.add_edges_from_no_data(device.coupled_pairs)
    return rx.two_color(graph)


def _build_pulse_sequence(
    qubit: int, scheduler: Scheduler, duration_dt: int, quarters: tuple[int, int]
) -> list[Gate]:
    """Return two X pulses on `qubit`, each followed by a delay, for a window of `duration_dt`.

    `quarters` has the number of quarters of the window that precede each pulse. The delay before
    the first pulse is omitted: the scheduler adds it, with the remainder from the alignment.

    Raises:
        InputError: The device has no X gate, or two of them last longer than `duration_dt`.
    """
    pulse = Gate(XGate(), (qubit,))
    has_x_gate = "x" in scheduler.device.gates
    if not has_x_gate or duration_dt < 2 * scheduler.get_duration_dt(pulse):
        raise InputError(
            f"{scheduler.device.name!r} has no X pulse that fits twice in a measurement. Remove "
            '"decoupling" from the mitigation methods, and `decoupled` from the reservoirs.'
        )
    total_delay_dt = duration_dt - 2 * scheduler.get_duration_dt(pulse)
    alignment_dt = scheduler.alignment_dt
    after_first_dt, after_second_dt = (
        total_delay_dt * (4 - quarter) // 4 // alignment_dt * alignment_dt for quarter in quarters
    )
    gates = []
    for delay_dt in (after_first_dt - after_second_dt, after_second_dt):
        gates.append(pulse)
        if delay_dt > 0:
            gates.append(Gate(Delay(delay_dt), (qubit,)))
    return gates


def compute_toggling_frame(
    gates: Sequence[Gate], qubit: int, scheduler: Scheduler, duration_dt: int
) -> FloatArray:
    """Return the sign of Z on `qubit` at each `dt` of an idle window, shape (duration_dt,).

    The sign starts at 1 and flips in the middle of each X pulse on `qubit`. `gates` are pulses,
    delays and noise, aligned to the end of the window.
    """
    signs = np.ones(duration_dt)
    start_dt = duration_dt
    qubit_gates = [gate for gate in gates if gate.qubits == (qubit,) and gate.name != "noise"]
    for gate in reversed(qubit_gates):
        gate_duration_dt = scheduler.get_duration_dt(gate)
        start_dt -= gate_duration_dt
        if gate.name == "x":
            signs[start_dt + gate_duration_dt // 2 :] *= -1
    return signs
