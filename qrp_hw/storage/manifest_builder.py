"""Build the manifest of a new run."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import distributions

from qrp_hw.devices.added_noise import NoiseRecord
from qrp_hw.programs.program import Program
from qrp_hw.programs.readout_calibration import list_prepared_means, list_readout_errors
from qrp_hw.programs.request import Request
from qrp_hw.storage.extent import describe_extent
from qrp_hw.storage.hashing import compute_step_fingerprint
from qrp_hw.storage.schema import Basis, LimitsRecord, Manifest, StepRecord

_RECORDED_LIBRARIES = ("qrp-hw", "qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "numba")


@dataclass(frozen=True, kw_only=True)
class BackendMetadata:
    """The fields that a backend contributes to a new run's manifest.

    Attributes:
        description: Names the backend in results.
        device: The device that runs the jobs, or None for a simulator.
        measured: Whether the shots come from hardware, or None if that is unknown.
        has_noise_model: Whether the run has noise that the store does not keep.
    """

    description: str
    device: str | None
    measured: bool | None
    has_noise_model: bool = False


def build_manifest(
    request: Request,
    program: Program,
    metadata: BackendMetadata,
    *,
    key: str,
    backend_kind: str,
    seed: int | None,
) -> Manifest:
    """Return the manifest of a new run of `request`, compiled as `program`. It lists no files.

    `key` is the hash from `compute_run_key`, `backend_kind` is `Backend.kind`, and `seed` seeds the
    run's simulated shots.
    """
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        control=request.control,
        dephasing_axes=[list(step_axes) for step_axes in program.dephasing_axes],
        requested_protocol=(request.protocol, request.window),
        labels=[list(observables.names) for observables in request.observable_sets],
        steps=build_step_records(program),
        fingerprint=compute_step_fingerprint(program),
        copies=program.layout.copies,
        shadows=program.layout.shadows,
        mitigation=list(request.mitigation.names),
        shots=program.shots_per_circuit or 0,
        columns=None if request.inputs.columns is None else list(request.inputs.columns),
        limits=LimitsRecord.from_limits(program.limits),
        rep_delay=program.rep_delay,
        pause=program.pause,
        files={},
        versions=_read_library_versions(),
        **describe_extent(program),
        description=metadata.description,
        device=metadata.device,
        measured=metadata.measured,
        has_noise_model=metadata.has_noise_model,
        added_noise=[NoiseRecord.from_noise(noise) for noise in program.added_noise],
        key=key,
        backend=backend_kind,
        seed=seed,
    )


def build_step_records(program: Program) -> list[StepRecord]:
    """Return the stored form of each compiled step of `program`."""
    records = []
    for step, observables, reservoir_index, readout_errors, prepared_means in zip(
        program.steps,
        program.layout.observables,
        program.layout.reservoir_indices,
        list_readout_errors(program),
        list_prepared_means(program),
        strict=True,
    ):
        record = StepRecord(
            reservoir=reservoir_index,
            bases=[
                Basis.from_pauli_codes(basis)
                for basis in observables.bases
                for _ in range(observables.reservoir.virtual_nodes)
            ],
            qubits=list(step.physical) if step.physical else None,
            readout_errors=readout_errors,
            prepared=prepared_means,
        )
        records.append(record)
    return records


def _read_library_versions() -> dict[str, str]:
    """Return the version of each of `_RECORDED_LIBRARIES` that is installed, by name."""
    versions = {}
    for name in _RECORDED_LIBRARIES:
        for distribution in distributions(name=name):
            versions[distribution.name] = distribution.version
    return versions
