"""A device's calibration data, and its snapshot file format."""

import json
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qrp_hw.devices import assumed_values, properties_reply
from qrp_hw.devices.backend_properties import describe_backend
from qrp_hw.devices.calibration_records import (
    MAX_FREQUENCY_HERTZ,
    Factor,
    FrequencyShift,
    InstructionCalibration,
    NoiseStrength,
    Positive,
    Provenance,
    QubitCalibration,
    UnreportedData,
)
from qrp_hw.devices.readout_instructions import (
    choose_measure_reset_instructions,
    choose_reset_instruction,
)
from qrp_hw.devices.snapshot_format import format_snapshot
from qrp_hw.devices.target import build_target, get_operation
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.gates import STANDARD_GATES
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import (
    StrictModel,
    list_bundled_files,
    locate_file,
    make_optional_field,
    parse_model,
    read_versioned_file,
)
from qrp_hw.utils.validation import validate_integer

VERSION = 2
_VERSION_1_SOURCES = {"gates", "relaxation", "idle", "measurement", "reset", "static"}
_VERSION_2_KEYS = {
    "zz_provenance",
    "continuous_zz",
    "rep_delay_range",
    "retired",
    "compensation",
    "measured_layouts",
    "has_simulated_measurements",
    "unreported",
}
_VERSION_2_QUBIT_KEYS = {
    "reset_error_from_1",
    "t2_idle",
    "measurement_phase",
    "echo_phase",
    "provenance",
}


class Calibration(StrictModel):
    """A device's native instructions, their errors and its qubits' properties, on one date.

    Attributes:
        name: The device's name, without `ibm_` or `fake_`.
        origin: A description of the data's source.
        date: The time of the calibration, in ISO 8601 format.
        dt: The unit of instruction durations, in seconds.
        rep_delay: The delay between shots, in seconds.
        timing: Qiskit's `TimingConstraints` by name, in `dt`.
        strength: The scale factor of each noise source. See `scaled`.
        coordinates: The position of each qubit in drawings, or empty.
        qubits: The coherence times and error probabilities of each qubit.
        instructions: For each instruction name, its (qubits, duration in `dt`, error) entries.
        zz: The static ZZ couplings, as (qubit, qubit, hertz).
        zz_provenance: The source of each item of `zz`, as in `QubitCalibration.get_provenance`.
        continuous_zz: Whether ZZ acts on every coupler at all times, as a phase on `|11>`. If not,
            it is an `rzz` in two-qubit gates and between idle hidden qubits, as in version 1.
        rep_delay_range: The shortest and longest repetition delay in seconds, or None if unknown.
        retired: The date on which the device was taken out of service, or None.
        compensation: The frequency shifts that the compiler cancels. See `with_compensation`.
        measured_layouts: The physical qubits of each reservoir for which values were measured or
            fitted. Reservoirs that fit on them are placed there by default.
        has_simulated_measurements: Whether a measured value comes from simulated shots.
        unreported: What the target of a `SamplerBackend` does not provide. Unreported errors are 0,
            and unreported durations only order the instructions. Without "delay", circuits have
            no delays, and without "cost", there is no estimate of QPU time.

    Examples:
        >>> Calibration.load("fez")
        Calibration('fez', 156 qubits, 2025-02-26)
    """

    name: str
    origin: str
    date: str
    dt: Positive
    rep_delay: Factor
    timing: dict[str, Annotated[int, Field(ge=1, le=10**6)]]
    strength: NoiseStrength = Field(default_factory=NoiseStrength)
    coordinates: tuple[tuple[float, float], ...] = ()
    qubits: tuple[QubitCalibration, ...]
    instructions: dict[str, tuple[InstructionCalibration, ...]]
    zz: tuple[tuple[int, int, float], ...] = make_optional_field(())
    zz_provenance: tuple[Provenance, ...] = make_optional_field(())
    continuous_zz: bool = make_optional_field(default=False)
    rep_delay_range: tuple[Factor, Factor] | None = make_optional_field()
    retired: str | None = make_optional_field()
    compensation: tuple[FrequencyShift, ...] = make_optional_field(())
    measured_layouts: tuple[tuple[int, ...], ...] = make_optional_field(())
    has_simulated_measurements: bool = make_optional_field(default=False)
    unreported: tuple[UnreportedData, ...] = make_optional_field(())

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Check the timing keys, and that coordinates and instructions match the qubits."""
        if set(self.timing) - {"granularity", "min_length", "pulse_alignment", "acquire_alignment"}:
            raise ValueError(f"timing has an unknown key among {list(self.timing)}")
        if len(self.coordinates) not in (0, len(self.qubits)):
            raise ValueError("coordinates must be empty or have one entry for each qubit")
        for name, entries in self.instructions.items():
            qubit_count = get_operation(name).num_qubits
            for qubits, _, _ in entries:
                has_valid_count = len(set(qubits)) == len(qubits) == qubit_count
                if not has_valid_count or max(qubits) >= len(self.qubits):
                    raise ValueError(f"{name} cannot act on the qubits {list(qubits)}")
            if len({entry.qubits for entry in entries}) < len(entries):
                raise ValueError(f"{name} is listed twice for the same qubits")
        return self

    @model_validator(mode="after")
    def _check_static_noise(self) -> Self:
        """Check that `zz` has a provenance for each item, and that its values are physical."""
        if len(self.zz_provenance) != len(self.zz) and (self.zz_provenance or self.continuous_zz):
            raise ValueError("zz_provenance must have one entry for each item of zz")
        if not self.continuous_zz:  # version 1 accepted any values
            return self
        for first, second, _ in self.zz:
            if not 0 <= min(first, second) < max(first, second) < len(self.qubits):
                raise ValueError(f"zz cannot couple the qubits {first} and {second}")
        frequencies = [*(qubit.detuning for qubit in self.qubits), *(item[2] for item in self.zz)]
        largest = max(frequencies, key=abs, default=0.0)
        if abs(largest) > MAX_FREQUENCY_HERTZ:
            raise ValueError(f"a detuning or ZZ coupling of {largest:g} Hz is not physical")
        return self

    @classmethod
    def load(cls, source: StrPath) -> Self:
        """Return the calibration that a snapshot contains.

        Args:
            source: The name of a bundled snapshot, such as "fez", the path of a snapshot file, or
                the path of an IBM `properties` reply that was saved as JSON.

        Raises:
            InputError: If the snapshot does not exist, is invalid or has a newer format version.
        """
        path = locate_file("calibration", source)
        return read_versioned_file(
            path, "calibration", VERSION, _parse_snapshot_text, partial(parse_model, cls)
        )

    @classmethod
    def from_backend(
        cls, backend: BackendV2, *, reset_error: float | None = None, seed: int = 0
    ) -> Self:
        """Return the current calibration of a backend, with assumed values for unpublished noise.

        Args:
            backend: A live or fake `BackendV2`.
            reset_error: The probability that a reset leaves `|1>`, where the backend reports none.
                IBM's backends report none. By default it is assumed, and depends on the state.
            seed: The seed for drawing the assumed values.

        Raises:
            InputError: If `backend` has no calibration data, or a value is invalid.
        """
        try:
            return cls.model_validate(describe_backend(backend, reset_error)).redraw(seed)
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise InputError(
                f"{backend.name} has unusable data at {field_path}: {first_error['msg']}."
            ) from None

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a snapshot file that `load` can read.

        Args:
            path: The file to write. It is JSON, with one qubit or instruction on each line.
            overwrite: Whether to replace a file that has different content.

        Raises:
            InputError: If `path` has different content, and `overwrite` is False.
        """
        with Output.for_file(path, overwrite=overwrite).stage_file() as staged_path:
            staged_path.write_text(self.to_snapshot_json(), encoding="utf-8")

    def to_snapshot_json(self) -> str:
        """Return the text of the snapshot file that `save` writes.

        :meta private:
        """
        return format_snapshot({"version": self.format_version} | self.model_dump(mode="json"))

    @property
    def format_version(self) -> int:
        """The lowest snapshot format version that can store this calibration.

        :meta private:
        """
        has_new_device_keys = self.model_dump(include=_VERSION_2_KEYS)
        has_new_qubit_keys = any(
            qubit.model_dump(include=_VERSION_2_QUBIT_KEYS) for qubit in self.qubits
        )
        has_new_sources = self.strength.model_dump().keys() - _VERSION_1_SOURCES
        return VERSION if has_new_device_keys or has_new_qubit_keys or has_new_sources else 1

    def scaled(self, factor: float = 1.0, **sources: float) -> Self:
        """Return a copy with scaled noise. Qubit placement and timing do not change.

        Args:
            factor: The factor for every noise source that is not in `sources`.
            **sources: Factors for `gates` (their error beyond relaxation), `relaxation` (during
                gates), `idle`, `measurement`, `reset` and `static`. The parts of `static` are
                `detuning`, `zz` and `measurement_phase`. `dephasing` (beyond the published T2) is
                part of `idle`, and `reset_memory` (the dependence on the state) is part of `reset`.
                `crosstalk` further scales `zz` and `measurement_phase` between reservoirs. 0
                disables a source.

        Raises:
            InputError: If a source is unknown, or a factor is negative or not finite.
        """
        strength = self.strength.multiply_factors(factor, sources)
        return self.model_copy(update={"strength": strength})

    def with_static_noise(self, *, detuning: float = 0.0, zz: float = 0.0, seed: int = 0) -> Self:
        """Return a copy whose detunings and ZZ couplings are replaced by the specified ones.

        Args:
            detuning: The standard deviation in hertz of the normal distribution from which each
                qubit's detuning is drawn.
            zz: The frequency shift in hertz that a qubit's state causes in each neighbour.
            seed: The seed for drawing the detunings.

        Raises:
            InputError: If `detuning` is negative, or `detuning` or `zz` exceeds 10 MHz.
        """
        limit = MAX_FREQUENCY_HERTZ / 10  # which keeps every draw below the maximum
        if not (0 <= detuning <= limit and abs(zz) <= limit):
            raise InputError(
                f"detuning (at least 0) and zz must be finite numbers of hertz, up to {limit:g}, "
                f"not {detuning} and {zz}."
            )
        detunings = np.random.RandomState(seed).normal(0, detuning, len(self.qubits)).tolist()
        qubits = tuple(
            qubit.with_values("specified", detuning=hertz)
            for qubit, hertz in zip(self.qubits, detunings, strict=True)
        )
        couplings = tuple((a, b, float(zz)) for a, b in self.couplers if zz)
        provenance = ("specified",) * len(couplings) if self.continuous_zz else ()
        return self.model_copy(
            update={"qubits": qubits, "zz": couplings, "zz_provenance": provenance}
        )

    def with_compensation(self) -> Self:
        """Return a copy for which the compiler cancels the measured frequency shifts.

        Each hidden qubit gets one `rz` in every step, against the phase that it gains while the
        others are measured and reset. A value that is not marked as measured is never cancelled.

        Raises:
            InputError: If no detuning, measurement phase or echo phase is measured.
        """
        shifts = []
        for index, qubit in enumerate(self.qubits):
            names = FrequencyShift._fields[1:]
            values = {n: getattr(qubit, n) for n in names if qubit.get_provenance(n) == "measured"}
            if values:
                shifts.append(FrequencyShift(index, *(values.get(name, 0.0) for name in names)))
        if not shifts:
            raise InputError(
                f"{self.name!r} has no measured frequency shift, and an assumed one is never "
                "cancelled. Measure the device, or fit a run, with qrp-hw calibrate."
            )
        return self.model_copy(update={"compensation": tuple(shifts)})

    def redraw(self, seed: int) -> Self:
        """Return a copy with a new random draw of every value that is marked as assumed.

        Each draw is equally plausible for the real device. Other values, qubit placement and timing
        do not change. The bundled snapshots have the draw of `seed=0`.

        Raises:
            InputError: If `seed` is not a non-negative integer.
        """
        validate_integer("seed", seed, 0)
        return self.draw_assumed_values(assumed_values.HERON_DISTRIBUTIONS, seed)

    def draw_assumed_values(self, distributions: assumed_values.Distributions, seed: int) -> Self:
        """Return a copy whose assumed values are drawn from `distributions` with `seed`.

        :meta private:
        """
        qubits = assumed_values.draw_qubit_values(self.qubits, distributions, seed)
        samples = assumed_values.draw_values(distributions, "zz", len(self.zz), seed)
        couplings = list(self.zz)
        for index, provenance in enumerate(self.zz_provenance):
            if provenance == "assumed":
                first, second, _ = couplings[index]
                couplings[index] = (first, second, assumed_values.round_value(samples[index]))
        return self.model_copy(update={"qubits": qubits, "zz": tuple(couplings)})

    @property
    def has_assumed_values(self) -> bool:
        """Whether any value is assumed, so that `redraw` changes the calibration."""
        has_assumed_qubit = any("assumed" in qubit.provenance.values() for qubit in self.qubits)
        return has_assumed_qubit or "assumed" in self.zz_provenance

    def require_timing(self) -> None:
        """Raise `InputError` unless the device reports what a measurement of its noise needs.

        :meta private:
        """
        if not {"durations", "delay", "coherence"}.isdisjoint(self.unreported):
            raise InputError(
                f"The target of {self.name!r} lacks delays, durations or coherence times, so its "
                "noise cannot be measured or fitted. Use a backend whose target has them."
            )

    def format_date(self) -> str:
        """Return "calibrated DAY", or "target read DAY" for a target, which has no date.

        :meta private:
        """
        return f"{'target read' if self.unreported else 'calibrated'} {self.date[:10]}"

    def zz_of(self, *pair: int) -> float:
        """Return the static ZZ coupling of two physical qubits in hertz, or 0 if they have none."""
        return sum(hertz for a, b, hertz in self.zz if {a, b} == {*pair})

    @cached_property
    def instruction_table(self) -> dict[str, dict[tuple[int, ...], InstructionCalibration]]:
        """The calibrations of the operational instructions, by name and then by qubits.

        :meta private:
        """
        table = {}
        for name, entries in self.instructions.items():
            table[name] = {entry.qubits: entry for entry in entries if _is_operational(name, entry)}
        return table

    @cached_property
    def gates(self) -> tuple[str, ...]:
        """The names of the native unitary gates that are operational on at least one qubit."""
        return tuple(
            name
            for name, entries in self.instruction_table.items()
            if entries and name in STANDARD_GATES
        )

    @cached_property
    def measure_reset_instructions(self) -> tuple[str, ...]:
        """The names of the fastest instruction sequence that measures and resets a qubit.

        It is `("measure",)` for a device that has no reset.

        :meta private:
        """
        return choose_measure_reset_instructions(self.instruction_table)

    @property
    def has_reset(self) -> bool:
        """Whether the device can reset a qubit in the middle of a circuit."""
        return self.measure_reset_instructions != ("measure",)

    @property
    def measure_instruction(self) -> str:
        """The name of the instruction that measures without resetting, such as "measure_2".

        It is the variant in `measure_reset_instructions`, or "measure" if the device lacks that.

        :meta private:
        """
        name = self.measure_reset_instructions[0].replace("_reset", "")
        return name if self.instruction_table.get(name) else "measure"

    @cached_property
    def reset_instruction(self) -> str:
        """The name of the instruction that resets a qubit without recording a bit.

        With a combined `measure_reset`, it is the fastest reset. A calibration without
        `continuous_zz` then uses "reset", so that stored runs keep their timing.

        :meta private:
        """
        names = self.measure_reset_instructions
        if len(names) > 1:
            return names[-1]
        return choose_reset_instruction(self.instruction_table) if self.continuous_zz else "reset"

    @cached_property
    def usable(self) -> frozenset[int]:
        """The indices of the qubits that are operational and have complete calibration data."""
        one_qubit_gates = [name for name in self.gates if STANDARD_GATES[name].num_qubits == 1]
        names = (*one_qubit_gates, *self.measure_reset_instructions, self.measure_instruction)
        required_tables = [self.instruction_table.get(name, {}) for name in names]
        if self.has_reset:
            required_tables.append(self.instruction_table[self.reset_instruction])
        return frozenset(
            index
            for index, qubit in enumerate(self.qubits)
            if not qubit.faulty
            and (None not in (qubit.t1, qubit.t2) or "coherence" in self.unreported)
            and None not in (qubit.prob_meas1_prep0, qubit.prob_meas0_prep1)
            and all((index,) in table for table in required_tables)
        )

    @cached_property
    def couplers(self) -> dict[tuple[int, ...], InstructionCalibration]:
        """The entangling gate of each operational coupler, by its sorted pair of usable qubits."""
        return {
            tuple(sorted(qubits)): entry
            for name in self.gates
            if name != "rzz"
            for qubits, entry in self.instruction_table[name].items()
            if len(qubits) == 2 and self.usable.issuperset(qubits)
        }

    @cached_property
    def coupled_pairs(self) -> list[tuple[int, int]]:
        """The sorted pairs of qubits that have a two-qubit instruction, even a faulty one.

        :meta private:
        """
        entries = [entry for entries in self.instructions.values() for entry in entries]
        return sorted({(min(qubits), max(qubits)) for qubits, _, _ in entries if len(qubits) == 2})

    @cached_property
    def target(self) -> Target:
        """The device as a Qiskit `Target`, including its faulty qubits and couplers."""
        return build_target(self.name, self.dt, self.timing, self.qubits, self.instructions)

    def measurement_error(self, qubit: int) -> tuple[float, float]:
        """Return P(measure 1 | 0) and P(measure 0 | 1) of `measure_instruction` on `qubit`.

        Only `measure` is calibrated for each state separately. A faster instruction is assumed to
        have the same ratio of the two probabilities, with its own error as their mean.
        """
        name = self.measure_instruction
        calibration = self.qubits[qubit]
        errors = (calibration.prob_meas1_prep0 or 0.0, calibration.prob_meas0_prep1 or 0.0)
        entry = self.instruction_table.get(name, {}).get((qubit,))
        if name == "measure" or entry is None or entry.error is None:
            return errors
        prep0_fraction = errors[0] / sum(errors) if any(errors) else 0.5
        prob_meas1_prep0 = min(1.0, 2 * entry.error * prep0_fraction)
        prob_meas0_prep1 = min(1.0, 2 * entry.error * (1 - prep0_fraction))
        return prob_meas1_prep0, prob_meas0_prep1

    def __hash__(self) -> int:
        """Hash the name, date and noise scale factors only, since dicts are unhashable."""
        return hash((self.name, self.date, self.strength))

    def __repr__(self) -> str:
        """Return the device's name, qubit count, date and any noise scale factors."""
        factors = self.strength.model_dump(exclude_defaults=True)
        suffix = f", noise scaled by {factors}" if factors else ""
        return f"Calibration({self.name!r}, {len(self.qubits)} qubits, {self.date[:10]}{suffix})"

    __str__ = __repr__


def _parse_snapshot_text(text: str) -> object:
    """Return the JSON `text` as a snapshot's content. A `properties` reply is converted to one."""
    content = json.loads(text)
    if isinstance(content, dict) and "version" in content:
        return content
    if not isinstance(content, dict) or "backend_name" not in content:
        raise ValueError(
            "it is neither a snapshot, which has the key version, nor a properties reply, which "
            "has the key backend_name"
        )
    snapshot_path = list_bundled_files("calibration").get(properties_reply.get_device_name(content))
    snapshot: JsonObject | None = None
    if snapshot_path is not None:
        snapshot = json.loads(snapshot_path.read_bytes())
    data = properties_reply.describe_properties_reply(content, snapshot)
    return {"version": VERSION} | parse_model(Calibration, data).redraw(0).model_dump(mode="json")


def _is_operational(name: str, entry: InstructionCalibration) -> bool:
    """Return whether the instruction `name` is usable according to its calibration `entry`.

    It needs a duration and an error below 1. The error may be missing only for a measurement, a
    reset or a gate of zero duration.
    """
    if entry.duration is None or entry.error == 1:
        return False
    return entry.error is not None or name not in STANDARD_GATES or entry.duration == 0
