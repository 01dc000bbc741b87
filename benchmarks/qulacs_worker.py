"""Run one job of `peers.benchmark_qulacs`. This file needs only Qulacs and NumPy.

It reads the job as JSON from standard input, and prints [seconds, values].
"""

import json
import sys
import time

import numpy as np
from qulacs import DensityMatrix, Observable, ParametricQuantumCircuit, gate


def build_circuits(job):
    """Return the circuits before and after the measurement, and each parameter's angle by step.

    Consecutive unitary gates are merged into gates on at most two qubits.
    """
    qubit_count = job["qubit_count"]
    circuits = [ParametricQuantumCircuit(qubit_count)]
    angles = []
    pending_gates = []  # unitary gates on disjoint qubits

    def remove_pending_gates(qubits):
        """Remove and return the pending gates that act on any of `qubits`."""
        matches = [
            pending
            for pending in pending_gates
            if set(pending.get_target_index_list()) & set(qubits)
        ]
        pending_gates[:] = [pending for pending in pending_gates if pending not in matches]
        return matches

    def emit_pending_gates(qubits):
        """Move the pending gates that act on any of `qubits` to the current circuit."""
        for pending in remove_pending_gates(qubits):
            circuits[-1].add_gate(pending)

    def merge_unitary(unitary, qubits):
        """Make `unitary` pending, merged with the pending gates that keep it within two qubits."""
        predecessors = []
        for pending in remove_pending_gates(qubits):
            merged_qubits = {*pending.get_target_index_list(), *qubits}
            if len(merged_qubits) <= 2:
                predecessors.append(pending)
                qubits = list(merged_qubits)
            else:
                circuits[-1].add_gate(pending)
        pending_gates.append(gate.merge([*predecessors, unitary]) if predecessors else unitary)

    for qubit in job["accessible"]:
        circuits[0].add_gate(gate.AmplitudeDampingNoise(qubit, 1.0))
    for operation in job["operations"]:
        qubits = operation.get("qubits", range(qubit_count))
        if operation["kind"] == "kraus":
            kraus_gates = [gate.DenseMatrix(qubits, matrix) for matrix in operation["matrices"]]
            if len(kraus_gates) == 1:
                merge_unitary(kraus_gates[0], qubits)
                continue
        emit_pending_gates(qubits)
        if operation["kind"] == "measure":
            circuits.append(ParametricQuantumCircuit(qubit_count))
        elif operation["kind"] == "kraus":
            circuits[-1].add_gate(gate.CPTP(kraus_gates))
        else:
            add_rotation = getattr(circuits[0], f"add_parametric_{operation['kind'].upper()}_gate")
            add_rotation(qubits[0], 0)
            # The rotation angles of Qulacs have the opposite sign.
            angles.append([-angle for angle in operation["angles"]])
    emit_pending_gates(range(qubit_count))
    return *circuits, angles


def run_job(job):
    """Return the seconds for all the steps of `job`, and <Z> of its first accessible qubit by step.

    After `budget_seconds` it stops, and extrapolates the simulation time to all the steps.
    """
    start = time.perf_counter()
    before_measurement, after_measurement, angles = build_circuits(job)
    state = DensityMatrix(job["qubit_count"])
    observable = Observable(job["qubit_count"])
    observable.add_operator(1.0, f"Z {job['accessible'][0]}")  # only one, which favours Qulacs
    values = []
    simulation_start = time.perf_counter()
    for step in range(job["steps"]):
        for index, step_angles in enumerate(angles):
            before_measurement.set_parameter(index, step_angles[step])
        before_measurement.update_quantum_state(state)
        values.append(observable.get_expectation_value(state))
        after_measurement.update_quantum_state(state)
        elapsed_seconds = time.perf_counter() - simulation_start
        if elapsed_seconds > job["budget_seconds"]:
            return elapsed_seconds * job["steps"] / len(values), values
    return time.perf_counter() - start, values


def main():
    job = json.load(sys.stdin)
    for operation in job["operations"]:
        if operation["kind"] == "kraus":
            operation["matrices"] = np.array(operation["real"]) + 1j * np.array(operation["imag"])
    result = run_job(job)
    seconds, _ = result
    if seconds < job["budget_seconds"]:
        result = min(result, run_job(job), run_job(job))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
