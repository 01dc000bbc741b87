"""`Program`: the immutable description of a run, which every backend executes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from qiskit import QuantumCircuit
from qiskit.primitives.containers import SamplerPub

from qrp_hw.compiler.axis_dephasing import StepAxes
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.added_noise import Noise
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.job_limits import Limits
from qrp_hw.exceptions import InputError
from qrp_hw.mitigation.options import Mitigation
from qrp_hw.programs.circuits import CircuitBuilder
from qrp_hw.programs.job_packing import JobCostModel
from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.programs.mode_checks import refuse_feedback
from qrp_hw.programs.shot_counts import compute_shot_divisor
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.utils.array_types import IntArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Program:
    """A compiled run, as `build_program` returns it.

    Circuits are built on first use. Simulators do not need them.

    Attributes:
        layout: The qubits and bases that each step measures, and the features that they give.
        steps: The compiled steps, which run in parallel on disjoint qubits.
        inputs: The input series, concatenated.
        chunks: Shape (chunks, 3): the first row, the first output row and the exclusive end row of
            each circuit execution.
        shots_per_circuit: The shots of each chunk in each basis and variant. None means exact
            values.
        protocol: "stream", "restart" or "window".
        overlap: The number of warm-up rows of a window or chunk. None if no series is split.
        device: The calibration that the steps were compiled for, if any.
        added_noise: The user's channels, which `steps` includes. Circuits never have them.
        control: The name of the control, or None for the unmodified reservoir.
        limits: The limits of one job.
        rep_delay: The seconds between two shots, or None for the device's default.
        pause: The seconds for which every qubit waits in each step. `steps` includes them.
        mitigation: The mitigation methods. `steps` is their variant 0.
        variant_steps: The steps of the mitigation variants from 1 on.
        variant_index: The argument of `get_variant`, if that method returned this program.
        has_dynamic_crosstalk: Whether simulators estimate and, if necessary, include the part of
            the crosstalk that depends on a neighbour's state. `steps` always has the static part.
        dephasing_axes: For the control "best_basis", the polar and azimuthal angle of the axis
            along which each hidden qubit of each step is measured. Otherwise it is empty.
    """

    layout: MeasurementLayout
    steps: tuple[Step, ...]
    inputs: Inputs
    chunks: Chunks
    shots_per_circuit: int | None
    protocol: str
    overlap: int | None
    device: Calibration | None
    control: str | None
    limits: Limits
    added_noise: tuple[Noise, ...] = ()
    rep_delay: float | None = None
    pause: float = 0.0
    mitigation: Mitigation = field(default_factory=Mitigation)
    variant_steps: tuple[tuple[Step, ...], ...] = ()
    variant_index: int = 0
    has_dynamic_crosstalk: bool = True
    dephasing_axes: tuple[StepAxes, ...] = ()

    @cached_property
    def shot_ranges(self) -> tuple[ShotRange, ...]:
        """The work of the whole run: one `ShotRange` per chunk, mitigation variant and basis.

        :meta private:
        """
        circuits = self.mitigation.iterate_circuits(self.chunks.tolist(), self.layout.n_bases)
        shots = self.shots_per_circuit or 0
        return tuple(ShotRange(*circuit, 0, shots) for circuit in circuits)

    @property
    def shot_divisor(self) -> int:
        """The number of copies, randomised bases and instances that share the requested shots.

        It is the product of the three. An instance is one twirled or folded circuit of a scale.

        :meta private:
        """
        return compute_shot_divisor(self.layout.copies, self.layout.shadows, self.mitigation)

    def get_variant(self, index: int) -> Self:
        """Return one mitigation variant as a program without mitigation.

        Args:
            index: The index in `mitigation.variants`.

        :meta private:
        """
        if not self.variant_steps:
            return self
        is_calibration = index in self.mitigation.calibration_variant_indices
        return replace(
            self,
            steps=(self.steps, *self.variant_steps)[index],
            control=None if is_calibration else self.control,
            mitigation=Mitigation(),
            variant_steps=(),
            variant_index=index,
            has_dynamic_crosstalk=self.has_dynamic_crosstalk and not is_calibration,
        )

    @property
    def counts(self) -> IntArray:
        """The number of shots behind each feature at each noise scale, shape (features,)."""
        shots = self.shots_per_circuit or 0
        return self.layout.measurement_counts * shots * self.mitigation.instance_count

    @cached_property
    def costs(self) -> JobCostModel:
        """The model that packs shots into jobs and estimates their QPU time.

        Access raises `InputError` if the program has no device or no shots.
        """
        if self.device is None or self.shots_per_circuit is None:
            raise InputError(
                "Only a program with a device and shots has circuits, jobs and a cost."
            )
        refuse_feedback(item.reservoir for item in self.layout.observables)
        return JobCostModel(self)

    @cached_property
    def circuits(self) -> CircuitBuilder:
        """The builder and cache of the device circuits."""
        return CircuitBuilder(self.costs.program)

    @cached_property
    def jobs(self) -> list[list[SamplerPub]]:
        """The pubs of each job."""
        self.circuits.check_memory(self.costs.job_shot_ranges)
        return [self.circuits.build_pubs(job) for job in self.costs.job_shot_ranges]

    @property
    def pubs(self) -> list[SamplerPub]:
        """The pubs of all jobs in one list. They are ISA circuits for `device.target`."""
        return [pub for job in self.jobs for pub in job]

    @cached_property
    def qpu_seconds(self) -> float:
        """The expected billed time in seconds. Access raises `InputError` if it is unknown."""
        self._require_reported("cost")
        return sum(map(self.costs.estimate_job_seconds, self.costs.job_shot_ranges))

    @property
    def exceeds_measurement_limit(self) -> bool:
        """Whether a circuit has more measurements than `limits.measurements`.

        That happens if the series cannot be split into short enough stretches. The device may then
        fail to run the circuit.
        """
        return self.costs.max_measurements > self.limits.measurements

    @property
    def step_seconds(self) -> float:
        """The duration of one time step in seconds. Access raises `InputError` if it is unknown."""
        self._require_reported("durations")
        return self.steps[0].duration_dt * self.costs.device.dt

    def _require_reported(self, name: str) -> None:
        """Raise `InputError` if `name` is in the device's `unreported`."""
        if name in self.costs.device.unreported:
            raise InputError(f"The target of {self.costs.device.name!r} does not give its {name}.")

    @property
    def placement(self) -> Placement:
        """A placement that pins a run of the same reservoirs and observables to these qubits.

        It also has this program's `pause`.
        """
        qubits = [step.physical for step in self.steps]
        return Placement(qubits=qubits, copies=self.layout.copies, pause=self.pause)

    def check(self) -> None:
        """Check that the device can run the program, without building the full circuits.

        Raises:
            InputError: The device lacks an instruction, or a circuit exceeds `limits`.
        """
        self.costs.pack_jobs(self.shot_ranges)
        self.circuits.check_device_support()

    def step_circuit(self, basis: int = 0) -> QuantumCircuit:
        """Return one time step of all reservoirs, as the device runs it.

        Args:
            basis: The index of the measurement basis. With mitigation, indices beyond the last
                basis select the bases of the following variants.

        Returns:
            A new ISA circuit, with one parameter for each input column that it uses.
        """
        variant_index, basis_index = divmod(basis, self.layout.n_bases)
        return self.circuits.get_step_circuit(variant_index, basis_index).copy()

    def describe(self) -> dict[str, str]:
        """Return the lines that `print` shows, keyed by heading."""
        lines = {
            "reservoirs": self._describe_reservoirs(),
            "protocol": self._describe_protocol(),
            "shots": self._describe_shots(),
        }
        node_count = max(step.reservoir.virtual_nodes for step in self.steps)
        if node_count > 1:
            lines["nodes"] = f"{node_count} virtual nodes"
            if self.shots_per_circuit:
                lines["nodes"] += ", each measured by separate circuits that replay the inputs"
        if self.mitigation.names:
            lines["mitigation"] = ", ".join(self.mitigation.names)
            if self.variant_steps:
                lines["mitigation"] += f"; {1 + len(self.variant_steps)} variants of each circuit"
        if any(item.reservoir.feedback for item in self.layout.observables):
            lines["feedback"] = "the previous row's features enter each step (simulators only)"
        elif self.device and self.shots_per_circuit:
            counts = self.costs.step_counts[0]
            lines = {"device": f"{self.device.name}, {self.device.format_date()}"} | lines
            has_reset = any(step.reset_count and step.reservoir.accessible for step in self.steps)
            readout_names = " + ".join(self.device.measure_reset_instructions)
            reset_text = f"reset by {readout_names}" if has_reset else "no reset"
            lines["step"] = (
                f"two-qubit depth {counts.depth}, "
                f"{counts.gates['two_qubit']:,} two-qubit gates, "
                f"{reset_text}"
            )
            if "durations" not in self.device.unreported:
                lines["step"] = f"{self.step_seconds * 1e6:.2f} µs, {lines['step']}"
            if self.pause:
                lines["step"] += f", a pause of {self.pause * 1e6:g} µs"
            lines["circuit"] = self._describe_circuit()
            lines["jobs"] = f"{len(self.costs.job_shot_ranges):,}"
            if "cost" not in self.device.unreported:
                lines["cost"] = f"{self.qpu_seconds:,.1f} QPU seconds"
        return lines

    def _describe_reservoirs(self) -> str:
        """Return the summary line with the numbers of reservoirs, steps and qubits."""
        text = str(self.layout.n_reservoirs)
        if len(self.steps) > self.layout.n_reservoirs:
            text += f" ({len(self.steps)} with the copies for shots and bases)"
        qubit_count = sum(step.reservoir.n_qubits for step in self.steps)
        hidden_count = sum(len(step.reservoir.hidden) for step in self.steps)
        return (
            f"{text}, on {qubit_count} qubits ({qubit_count - hidden_count} accessible, "
            f"{hidden_count} hidden)"
        )

    def _describe_protocol(self) -> str:
        """Return the summary line with the protocol, the rows, the chunks and their overlap."""
        lengths = self.chunks[:, 2] - self.chunks[:, 0]
        noun = "chunk" if len(lengths) == 1 else "chunks"
        text = (
            f"{self.protocol}; {self.inputs.count_played_rows():,} rows in {len(lengths):,} "
            f"{noun} of up to {lengths.max():,} steps"
        )
        if self.overlap is not None:
            text += f", with an overlap of {self.overlap}"
        return text

    def _describe_circuit(self) -> str:
        """Return the summary line with the measurements in a shot, and the delay between shots."""
        text = f"up to {self.costs.max_measurements:,} measurements in a shot"
        if self.exceeds_measurement_limit:
            text += f", which exceeds the limit of {self.limits.measurements:,}"
        if "cost" in self.costs.device.unreported:
            return text
        return f"{text}; {self.costs.rep_delay * 1e6:,g} µs between shots"

    def _describe_shots(self) -> str:
        """Return the summary line with the shots per circuit and the number of bases."""
        if self.shots_per_circuit is None:
            return "exact values"
        text = f"{self.shots_per_circuit:,} for each circuit"
        if self.layout.n_bases > 1:
            has_nodes = any(step.reservoir.virtual_nodes > 1 for step in self.steps)
            noun = "combinations of a basis and a virtual node" if has_nodes else "bases"
            text += f", and the series runs once in each of {self.layout.n_bases} {noun}"
        if self.layout.shadows:
            text += ", with randomised bases"
        return text

    def __str__(self) -> str:
        """Return a summary with one line for each entry of `describe`."""
        return "\n".join(f"{name:<11}{text}" for name, text in self.describe().items())

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """Write the summary of `str(self)` to IPython's pretty `printer`."""
        printer.text(str(self))

    def __repr__(self) -> str:
        """Return one line with the number of reservoirs, the protocol and the device."""
        device_name = self.device.name if self.device else "no device"
        return f"Program({self.layout.n_reservoirs} reservoirs, {self.protocol}, {device_name})"
