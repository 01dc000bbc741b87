"""The `qrp-hw calibrate` command, which writes, measures, fits and compares snapshots."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.exceptions import InputError
from qrp_hw.utils.output_files import Output

if TYPE_CHECKING:
    from qrp_hw.devices.calibration import Calibration


@dataclass(frozen=True)
class MeasurementOptionGroup:
    """The options of `--measure`."""

    reservoir: Annotated[
        str | None,
        Option(metavar="SPEC", help="With --measure, measure only the qubits that this spec uses."),
    ] = None
    gap: options.Gap = 0
    copies: options.Copies = "1"
    shifts_only: Annotated[
        bool, Option("--shifts-only", help="With --measure, skip the readout and reset errors.")
    ] = False
    shots: Annotated[
        int, Option(metavar="N", help="With --measure, the number of shots of each circuit.")
    ] = 1024
    max_seconds: options.MaxSeconds = None


def calibrate_device(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="A live device (ibm_fez), a fake backend (fake_fez), a snapshot (fez, or a "
            "file), a JSON file of IBM's backend properties, or the directory of a run to "
            "fit the calibration to.",
        ),
    ],
    measurement: MeasurementOptionGroup,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The snapshot's .json file, or its directory. Default: NAME-DATE.json, unless "
            "the snapshot already exists.",
        ),
    ] = None,
    compare: Annotated[
        str | None,
        Option(metavar="SNAPSHOT", help="The name or file of an earlier snapshot to compare with."),
    ] = None,
    fractional: Annotated[
        bool, Option("--fractional", help="Request the device's fractional gates, rzz and rx.")
    ] = False,
    reset_error: Annotated[
        float | None,
        Option(
            metavar="PROBABILITY",
            help="The reset error of every qubit. Default: assumed values, because IBM publishes "
            "none.",
        ),
    ] = None,
    measure: Annotated[
        bool,
        Option(
            "--measure",
            help="Run circuits that measure frequency shifts, decay, and readout and reset "
            "errors. A live device bills QPU time.",
        ),
    ] = False,
    compensate: Annotated[
        bool,
        Option(
            "--compensate",
            help="Make runs that use this snapshot cancel its measured frequency shifts.",
        ),
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Download, measure, fit or compare device calibrations.

    It prints the device's error rates, and saves a new calibration as a snapshot: a file that
    --device accepts in other commands.
    """
    from qrp_hw import Calibration, fit_calibration
    from qrp_hw.backends.ibm.devices import find_calibration
    from qrp_hw.reports import calibration as calibration_report

    is_run = _is_run_directory(name)
    _check_options(measurement, measure=measure, fractional=fractional)
    if is_run and (measure or fractional or reset_error is not None):
        raise InputError(f"{name} is a run to fit. Omit --measure, --fractional and --reset-error.")
    earlier_calibration = None if compare is None else Calibration.load(compare)
    notes = []
    if is_run:
        fit = fit_calibration(name)
        calibration, is_fresh = fit.calibration, True
        notes.append(str(fit))
    else:
        calibration, is_fresh = find_calibration(
            name, fractional=fractional, reset_error=reset_error
        )
    path = _choose_snapshot_path(out, calibration, "-fitted" if is_run else "")
    output = Output.for_file(path, overwrite=overwrite)
    if measure:
        output = _identify_measurement(output, calibration, measurement)
        output.check()
        backend_name = backend_factory.choose_backend_name(name, is_fresh=is_fresh)
        calibration = _measure_device(backend_name, name, calibration, measurement)
        is_fresh = True
    if compensate:
        calibration = calibration.with_compensation()

    console.print_lines(*calibration_report.describe_calibration(calibration), *notes)
    if earlier_calibration:
        table = calibration_report.build_comparison_table(earlier_calibration, calibration)
    else:
        table = calibration_report.build_extremes_table(calibration)
    console.print_table(table)
    console.print_table(calibration_report.build_provenance_table(calibration))
    if is_fresh or out is not None:
        with output.stage_file() as staged_path:
            calibration.save(staged_path)
        console.print_lines(f"Wrote {path}")
    elif compensate:
        console.print_lines("Nothing was written. Pass --out to save the compensated snapshot.")


def _is_run_directory(name: str) -> bool:
    """Return whether `name` is a result directory, a run directory, or a store with runs."""
    from qrp_hw.storage.linked_runs import MANIFEST_FILENAME
    from qrp_hw.storage.run_paths import SUMMARY_FILE_NAME

    patterns = (MANIFEST_FILENAME, f"*/{MANIFEST_FILENAME}", SUMMARY_FILE_NAME)
    return any(any(Path(name).glob(pattern)) for pattern in patterns)


def _check_options(measurement: MeasurementOptionGroup, *, measure: bool, fractional: bool) -> None:
    """Raise `InputError` if an option of `measurement` has no effect, or conflicts with another."""
    defaults = MeasurementOptionGroup(shots=measurement.shots)
    if (measurement != defaults and not measure) or (measure and fractional):
        raise InputError(
            "--reservoir, --gap, --copies, --shifts-only or --max-seconds needs --measure, which "
            "cannot be combined with --fractional."
        )
    has_placement = (measurement.gap, measurement.copies) != (defaults.gap, defaults.copies)
    if has_placement and measurement.reservoir is None:
        raise InputError(
            "--gap and --copies set the qubit layout of a spec's reservoirs. Pass --reservoir."
        )


def _identify_measurement(
    output: Output, calibration: Calibration, measurement: MeasurementOptionGroup
) -> Output:
    """Return `output` with the id of this measurement, so that only the same call replaces it."""
    from qrp_hw.forecasting.call_ids import compute_call_id

    # The date seeds the measurement, so the same call on another day takes new shots.
    today = str(datetime.now(UTC).date())
    call_id = compute_call_id(calibration, replace(measurement, max_seconds=None), today)
    return replace(output, call_id=call_id, is_measured=True)


def _measure_device(
    backend_name: str,
    device_name: str,
    calibration: Calibration,
    measurement: MeasurementOptionGroup,
) -> Calibration:
    """Return `measure_calibration` on the live `device_name`, or on a simulated `calibration`."""
    from qrp_hw import load_spec, measure_calibration

    reservoirs = None if measurement.reservoir is None else load_spec(measurement.reservoir)
    placement = options.parse_placement(measurement.gap, measurement.copies)
    backend = backend_factory.build_backend(
        backend_name, device_name, calibration, placement, measurement.max_seconds
    )
    return measure_calibration(
        backend, reservoirs, shots=measurement.shots, shifts_only=measurement.shifts_only
    )


def _choose_snapshot_path(out: Path | None, calibration: Calibration, suffix: str) -> Path:
    """Return `out` if it is a .json path, or else NAME-DATE.json in the directory `out`.

    If `out` is None, that directory is the working directory. `suffix` follows the date.
    """
    if out is not None and out.suffix.lower() == ".json":
        return out
    timestamp = calibration.date[:19].replace(":", "")
    return (out or Path()) / f"{calibration.name}-{timestamp}{suffix}.json"
