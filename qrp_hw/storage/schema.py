"""Schemas of a run's JSON files, which `docs/results.md` describes for users."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from qrp_hw.devices.added_noise import NoiseRecord
from qrp_hw.devices.job_limits import Limits
from qrp_hw.mitigation.options import Mitigation, parse_mitigation
from qrp_hw.programs.shot_counts import compute_shot_divisor
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.utils.paulis import PAULI_LABELS
from qrp_hw.utils.serialization import ExtensibleModel, make_optional_field

# "not_run" is a job whose batch expired, or that was cancelled since a smaller one had failed.
type FailureKind = Literal[
    "payload", "control_memory", "result_buffer", "result_size", "timeout", "not_run"
]
type TrialKind = Literal["probe", "size"]


class RunRecord(ExtensibleModel):
    """Base class of the models that are stored in a run's directory."""

    def copy_with(self, **changes: object) -> Self:
        """Return a copy with new values for the named fields. The values are not validated."""
        unknown_names = changes.keys() - type(self).model_fields.keys()
        if unknown_names:
            raise TypeError(f"{type(self).__name__} has no fields named {sorted(unknown_names)}.")
        return self.model_copy(update=changes)


class Basis(RunRecord):
    """A measurement basis: reservoir qubit indices in bit order, and a Pauli label for each."""

    qubits: list[int]
    pauli_labels: Annotated[str, Field(alias="letters")]

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        """Raise `ValueError` unless each qubit has one of `PAULI_LABELS`."""
        if set(self.pauli_labels) - set(PAULI_LABELS) or len(self.pauli_labels) != len(self.qubits):
            raise ValueError("a basis needs one Pauli letter for each of its qubits")
        return self

    @classmethod
    def from_pauli_codes(cls, pauli_codes: Mapping[int, int]) -> Self:
        """Return the stored form of a basis, which maps qubits to indices into `PAULI_LABELS`."""
        labels = "".join(PAULI_LABELS[code] for code in pauli_codes.values())
        return cls(qubits=list(pauli_codes), pauli_labels=labels)

    def to_pauli_codes(self) -> dict[int, int]:
        """Return the index into `PAULI_LABELS` of each measured qubit, by qubit."""
        codes = [PAULI_LABELS.index(label) for label in self.pauli_labels]
        return dict(zip(self.qubits, codes, strict=True))


class StepRecord(RunRecord):
    """One compiled step: its reservoir, its bases, and its qubits on the device.

    `readout_errors` and `prepared` have an entry for each qubit. `bases` repeats each basis for
    every virtual node.
    """

    reservoir: int
    bases: list[Basis]
    qubits: list[int] | None
    readout_errors: Annotated[list[tuple[float, float]], Field(alias="misread")]
    prepared: list[list[float]]


class FileReference(RunRecord):
    """A file's path relative to the run directory, and its checksum."""

    name: str
    sha256: str


class LimitsRecord(RunRecord):
    """The job limits that a run was planned with."""

    executions: int
    instructions: int
    seconds: int
    rz: int
    sx: int
    two_qubit: int
    result_bits: int
    stretch_operations: int
    measurements: int = make_optional_field(12_000)
    circuits: int | None = make_optional_field()
    shots: int | None = make_optional_field()
    resets: int | None = make_optional_field()
    payload_bytes: int = make_optional_field(300_000_000)
    broadcasts: int = make_optional_field(2_400)

    @classmethod
    def from_limits(cls, limits: Limits) -> Self:
        """Return the stored form of `limits`."""
        return cls(**asdict(limits))

    def to_limits(self) -> Limits:
        """Return the `Limits` that this record stores."""
        return Limits(**dict(self))


class JobOptions(RunRecord):
    """The limits of a job, and its `rep_delay` in seconds or None for the device's default."""

    limits: LimitsRecord
    rep_delay: float | None


class EarlierPause(RunRecord):
    """The pause, in seconds, and the steps that a run had until the job `last_job_number`."""

    pause: float
    last_job_number: int
    steps: list[StepRecord]


class FirstEstimate(RunRecord):
    """The QPU seconds of the first plan that extended a run to `shots` and `steps`."""

    shots: int
    steps: int
    seconds: float


class Manifest(RunRecord):
    """The content of `run.json`. Only `shots`, the inputs, their chunks and the options change."""

    key: str
    created: str
    backend: str  # the value of `Backend.kind`
    description: str
    device: str | None
    measured: bool | None  # None is an unknown origin
    has_noise_model: bool  # whether it has noise that is not stored
    added_noise: list[NoiseRecord] = make_optional_field([])
    control: str | None
    # For "best_basis": the polar and azimuthal angle of each hidden qubit of each step.
    dephasing_axes: list[list[tuple[float, float]]] = make_optional_field([])
    requested_protocol: Annotated[tuple[str, int | None], Field(alias="asked")]  # and window
    protocol: str
    overlap: int | None
    seed: int | None
    labels: list[list[str]]
    steps: Annotated[list[StepRecord], Field(min_length=1)]
    fingerprint: str
    copies: Annotated[int, Field(ge=1)]
    shadows: int | None = None
    mitigation: list[str]
    shots: int
    shape: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]
    columns: list[str] | None
    chunks: Annotated[list[tuple[int, int, int]], Field(alias="stretches")]
    limits: LimitsRecord
    rep_delay: float | None = make_optional_field()
    pause: float = make_optional_field(0.0)
    # The user's, if failures have changed them.
    replaced_options: JobOptions | None = make_optional_field()
    earlier_pauses: list[EarlierPause] = make_optional_field([])
    is_pause_fixed: bool = make_optional_field(default=False)  # if set, no failure adds a pause
    files: dict[str, FileReference]
    versions: dict[str, str]
    max_seconds: float | None = None
    first_estimates: list[FirstEstimate] = make_optional_field([])
    pilot: Literal["waiting", "passed", "failed"] | None = None
    controls: list[str] = []  # noqa: RUF012
    played_lengths: list[int] | None = None  # for each series, if not all rows are played
    first_output_step: int = make_optional_field(0)  # earlier steps of a series have no shots
    last_job_number: int = 0  # never decreases, so a deleted job's number and tag are not reused

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        """Raise `ValueError` unless `steps` matches `labels` and `copies`, and a row is output."""
        reservoir_indices = {step.reservoir for step in self.steps}
        if reservoir_indices != set(range(len(self.labels))) or len(self.steps) % self.copies:
            raise ValueError("steps, labels and copies describe different reservoirs")
        if not self.chunks or not 0 <= self.first_output_step < self.shape[-1]:
            raise ValueError("stretches and first_output_step must leave at least one output row")
        return self

    def list_set_version_2_fields(self) -> list[str]:
        """Return the version 2 fields that are set, and the others that have a version 2 value.

        Those are "labels" with a linear combination, and "measured" if the origin is unknown.
        """
        names = super().list_set_version_2_fields()
        if not all("".join(labels).isalpha() for labels in self.labels):
            names.append("labels")
        return [*names, "measured"] if self.measured is None else names

    @property
    def parsed_mitigation(self) -> Mitigation:
        """The mitigation that the run's circuits were built for."""
        return parse_mitigation(self.mitigation)

    @property
    def requested_options(self) -> JobOptions:
        """The limits and `rep_delay` that the user chose, before any failure lowered them."""
        return self.replaced_options or JobOptions(limits=self.limits, rep_delay=self.rep_delay)

    def get_job_pause(self, job_number: int) -> float:
        """Return the pause in each step, in seconds, of the job with the number `job_number`."""
        for earlier in self.earlier_pauses:
            if job_number <= earlier.last_job_number:
                return earlier.pause
        return self.pause

    @property
    def n_bases(self) -> int:
        """The number of measurement bases of each variant."""
        return max(len(step.bases) for step in self.steps)

    @property
    def shot_divisor(self) -> int:
        """The circuits that share the shots: copies * randomised bases * twirling instances."""
        return compute_shot_divisor(self.copies, self.shadows, self.parsed_mitigation)

    @property
    def total_shots(self) -> int:
        """The run's shots as the `shots` argument of `run` counts them: `shots * shot_divisor`."""
        return self.shots * self.shot_divisor


class StoredShotRange(NamedTuple):
    """A `ShotRange` as job files store it.

    Rows are counted within the series, and `basis` is `variant * n_bases + basis`.
    """

    series: int
    start: int
    output_start: int
    stop: int
    basis: int
    first_shot: int
    shots: int

    @classmethod
    def from_shot_range(cls, shot_range: ShotRange, series_length: int, n_bases: int) -> Self:
        """Convert `shot_range`, of a run whose series have `series_length` rows each."""
        start, output_start, stop, variant, basis, first_shot, shots = shot_range
        series = start // series_length
        offset = series * series_length
        stored_basis = variant * n_bases + basis
        return cls(
            series,
            start - offset,
            output_start - offset,
            stop - offset,
            stored_basis,
            first_shot,
            shots,
        )

    def to_shot_range(self, series_length: int, n_bases: int) -> ShotRange:
        """Convert to a `ShotRange`, of a run whose series have `series_length` rows each."""
        series, start, output_start, stop, stored_basis, first_shot, shots = self
        offset = series * series_length
        variant, basis = divmod(stored_basis, n_bases)
        return ShotRange(
            start + offset, output_start + offset, stop + offset, variant, basis, first_shot, shots
        )

    def get_bits_shape(self, row_widths: Sequence[int]) -> tuple[int, int, int]:
        """Return the shape of this range's packed bits: (output rows, bits per row, words).

        `row_widths` has the number of bits in a row for each stored `basis`. A word has 64 shots.
        """
        return self.stop - self.output_start, row_widths[self.basis], -(-self.shots // 64)


class RemoteJob(RunRecord):
    """One job on the service. A submission that is repeated in transit creates several.

    Attributes:
        status: The last result of `Backend.poll`.
        billed: The QPU seconds that it cost, or None while they are unknown.
        sha256: The checksum of its shots file, once that is downloaded.
    """

    status: str
    billed: float | None = None
    sha256: str | None = None

    @property
    def is_final(self) -> bool:
        """Whether `status` can no longer change."""
        return self.status in ("DONE", "ERROR", "CANCELLED")


class JobSizeRecord(RunRecord):
    """A job's size in the fields of `Limits`, and its `rep_delay` and pause in seconds."""

    circuits: int
    shots: int
    measurements: int
    resets: int
    result_bits: int
    payload_bytes: int
    rep_delay: float
    pause: float


class Job(RunRecord):
    """The content of `jobs/N.json`: shots that are submitted or simulated together.

    Attributes:
        number: The N in the file name.
        state: "sending" is written before a submission, so the service may have the job.
        shot_ranges: The job's shots, in the order of its pubs and of its shots file.
        pubs: The number of shot ranges in each pub.
        sha256: The checksum of the shots file.
        tag: Identifies the job on the service, even if its id was lost.
        id: The id of the submission whose result is used.
        batch: The id of the batch that it was submitted in.
        submissions: Each remote job that has `tag`, by id.
        estimate: The estimated QPU time, in seconds.
        limit: The QPU seconds after which the service stops the job.
        pilot: Whether it belongs to the run's pilot.
        sent: The Unix time of the submission.
        calibrated: The date of the device's calibration at the submission.
        circuits: The file of each pub's circuit.
        reason: The service's message for a failed or cancelled job.
        failure: The kind of its failure, or None if it has none or the cause is unknown.
        size: Its size, if it is for a remote backend.
        rep_delay: The seconds between two shots, or None for the device's default.
        trial: Set if other jobs wait for its outcome: "probe" tests the planned size, and "size"
            is one of several smaller sizes.
        round: The number of rounds of jobs before it since the user started or resumed the run.
        is_handled: Whether a later plan has taken its failure or its trial into account.
        truncation_error: The estimated rms error of the approximate simulation of its shots, or 0.
        fitted_pairs: The index of each step whose shots are from clusters, with the pairs of qubits
            whose products those shots fit besides the run's observables.
    """

    number: int
    state: Literal["planned", "sending", "queued", "done", "failed", "cancelled"]
    shot_ranges: Annotated[list[StoredShotRange], Field(alias="parts")]
    pubs: list[int] = []  # noqa: RUF012
    sha256: str | None = None
    tag: str | None = None
    id: str | None = None
    batch: str | None = None
    submissions: Annotated[dict[str, RemoteJob], Field(alias="copies")] = {}  # noqa: RUF012
    estimate: float = 0.0
    limit: int = 0
    pilot: bool = False
    sent: float | None = None
    calibrated: str | None = None
    circuits: list[FileReference] = []  # noqa: RUF012
    reason: str | None = None
    failure: FailureKind | None = make_optional_field()
    size: JobSizeRecord | None = make_optional_field()
    rep_delay: float | None = make_optional_field()
    trial: TrialKind | None = make_optional_field()
    round: int = make_optional_field(0)
    is_handled: bool = make_optional_field(default=False)
    truncation_error: float = make_optional_field(0.0)
    fitted_pairs: list[tuple[int, list[tuple[int, int]]]] = make_optional_field([])

    @property
    def is_unsuccessful(self) -> bool:
        """Whether the job has failed or was cancelled."""
        return self.state in ("failed", "cancelled")

    @property
    def is_pending(self) -> bool:
        """Whether the job has yet to finish: it is planned, being sent, or queued."""
        return self.state in ("planned", "sending", "queued")

    @property
    def is_in_flight(self) -> bool:
        """Whether the service has or may have the job, and its outcome is not stored yet."""
        return self.state in ("sending", "queued")

    @property
    def is_settled(self) -> bool:
        """Whether the job needs no polling: each submission's final status and bill are stored.

        A job that was never submitted is settled.
        """
        are_bills_final = all(
            submission.is_final and submission.billed is not None
            for submission in self.submissions.values()
        )
        return are_bills_final and not self.is_in_flight

    @property
    def billed(self) -> float:
        """The QPU seconds that the service has reported for all submissions so far."""
        return sum(submission.billed or 0.0 for submission in self.submissions.values())

    @property
    def committed_seconds(self) -> float:
        """An upper bound on the job's bill, in QPU seconds. An unknown bill counts as `limit`."""
        if self.state == "sending" and not self.submissions:
            return self.limit
        return sum(
            self.limit if submission.billed is None else submission.billed
            for submission in self.submissions.values()
        )
