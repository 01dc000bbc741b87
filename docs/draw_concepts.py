"""Draw the two diagrams of `concepts.md` into `figures/`. `make figures` runs this script."""

from pathlib import Path

from matplotlib.figure import Figure
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Gate

FIGURE_DIRECTORY = Path(__file__).with_name("figures")
STEP_LABEL = r"$\quad U\quad$"


def draw_streamed_circuit():
    """Return the circuit diagram of three steps on one accessible and two hidden qubits."""
    accessible = QuantumRegister(1, "accessible")
    hidden = QuantumRegister(2, "hidden")
    outcomes = ClassicalRegister(3, "outcomes")
    circuit = QuantumCircuit(accessible, hidden, outcomes)
    for index in range(3):
        circuit.barrier(label=f"step {index + 1}")
        circuit.reset(accessible)
        circuit.append(Gate("encoding", 1, [], label=f"$E(u_{index + 1})$"), accessible)
        circuit.append(Gate("step", 3, [], label=STEP_LABEL), circuit.qubits)
        circuit.measure(accessible[0], outcomes[index])
    colors = {STEP_LABEL: ("#9ecae1", "black")}
    colors |= {f"$E(u_{index + 1})$": ("#fdd0a2", "black") for index in range(3)}
    return circuit.draw("mpl", fold=-1, style={"displaycolor": colors})


def draw_chunks():
    """Return a diagram of a series of 100 rows in chunks of 40 rows with an overlap of 10."""
    chunk_length, overlap, row_count = 40, 10, 100
    figure = Figure(figsize=(7, 1.9), layout="constrained")
    axes = figure.subplots()
    starts = range(0, row_count - overlap, chunk_length - overlap)
    for index, start in enumerate(starts):
        name = f"chunk {index + 1}"
        discarded_count = overlap if index else 0
        kept_bar = axes.barh(
            name, chunk_length - discarded_count, left=start + discarded_count, color="#3182bd"
        )
        overlap_bar = axes.barh(name, discarded_count, left=start, color="#bdbdbd")
    axes.invert_yaxis()
    axes.set(xlabel="Time step $t$", xlim=(0, row_count))
    axes.legend([kept_bar, overlap_bar], ["Outcomes kept", "Overlap: outcomes discarded"])
    return figure


if __name__ == "__main__":
    draw_streamed_circuit().savefig(FIGURE_DIRECTORY / "streaming.png", bbox_inches="tight", dpi=90)
    draw_chunks().savefig(FIGURE_DIRECTORY / "chunks.png", dpi=110)
