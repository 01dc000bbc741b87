"""Typer options that several commands have in common, and the parsers of their values."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from qrp_hw.exceptions import InputError

if TYPE_CHECKING:
    from qrp_hw.compiler.layout import Placement
    from qrp_hw.devices.calibration import Calibration
    from qrp_hw.devices.noise_spec import NoiseSpec

DEFAULT_STORE = Path("qrp-hw-runs")

RunDirectory = Annotated[
    Path, Argument(metavar="DIR", help="A result directory, a run directory, or a store of runs.")
]
Shots = Annotated[
    str,
    Option(
        metavar="N|exact",
        help="The number of shots for each time step, or exact for expectation values without "
        "shot noise.",
    ),
]
Seed = Annotated[
    int,
    Option(
        metavar="N", help="The seed of the shot sampling. A different seed starts a separate run."
    ),
]
BackendName = Annotated[
    str,
    Option(
        metavar="simulator|aer|ibm",
        help="Where the circuits run: the built-in simulator, Qiskit Aer, or IBM hardware.",
    ),
]
Method = Annotated[
    str | None,
    Option(
        metavar="automatic|exact|cluster",
        help="The method of the built-in simulator. cluster approximates a large reservoir "
        "from small groups of qubits. The default, automatic, is exact unless that is "
        "too slow or too large.",
    ),
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="RMS",
        help="The RMS error that an approximate simulation may leave in the features. "
        "Default: a fifth of the shot noise.",
    ),
]
Snapshot = Annotated[
    str,
    Option(
        metavar="SNAPSHOT|ideal",
        help="The name or file of the calibration snapshot to simulate, or ideal for no noise.",
    ),
]
Noise = Annotated[
    list[str] | None,
    Option(
        metavar="NOISE",
        help="The noise to simulate. A channel such as damping:0.01 is added to the device's "
        "noise, and fez*0.5 is the noise of Fez at half strength. Repeatable.",
    ),
]
Controls = Annotated[
    str,
    Option(
        metavar="LIST|all",
        help="Control runs, each with one ingredient removed: a comma-separated list of "
        "no_memory, no_reset, no_entangling, dephased and best_basis.",
    ),
]
Mitigation = Annotated[
    str | None,
    Option(
        metavar="LIST",
        help="Error mitigation methods: a comma-separated list of readout, zne, decoupling, "
        "twirling and double_reset.",
    ),
]
Gap = Annotated[
    int,
    Option(metavar="QUBITS", help="The number of unused qubits between neighbouring reservoirs."),
]
Copies = Annotated[
    str,
    Option(
        metavar="N|fill",
        help="The number of parallel copies of each reservoir, which share its shots. fill "
        "uses as many as fit on the chip.",
    ),
]
MaxSeconds = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="The cap on the QPU time that IBM may bill. Without a terminal, a new hardware "
        "run requires it.",
    ),
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="The number of local worker processes. Default: one for each core."),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="The address of a Dask scheduler, whose workers replace the local processes.",
    ),
]
Detach = Annotated[
    bool,
    Option(
        "--detach", help="Exit once the jobs are sent to IBM. qrp-hw resume collects the results."
    ),
]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The output directory. Default: a new directory in results/."),
]
ResumableOut = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The output directory, from which an interrupted command resumes. Default: "
        "results/NAME.",
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace existing output files that contain different results."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]


def load_calibration(device: str) -> Calibration | None:
    """Return the snapshot whose name or path is `device`, or None if `device` is "ideal"."""
    from qrp_hw.devices.calibration import Calibration

    return None if device.lower() == "ideal" else Calibration.load(device)


def parse_simulated_noise(
    device: str | None, noise: list[str] | None, default_device: Calibration | str | None
) -> NoiseSpec:
    """Return the noise that `--device` and `--noise` select for a simulator.

    `default_device` applies unless one of them names a device, or "ideal".

    Raises:
        InputError: A value is invalid, or they name several devices.
    """
    from qrp_hw.devices.noise_spec import parse_noise

    texts = [*filter(None, [device]), *(noise or ())]
    spec = parse_noise(texts)
    is_ideal = any(text.partition("+")[0].strip().lower() in ("ideal", "none") for text in texts)
    return spec if spec.device or is_ideal else spec.combine_with(default_device)


def parse_shots(text: str) -> int | None:
    """Return the value of `--shots` as an integer, or None if it is "exact"."""
    return _parse_integer_or_keyword("--shots", text, "exact")


def _parse_integer_or_keyword(flag: str, text: str, keyword: str) -> int | None:
    """Return `text` as an integer, or None if it is `keyword` in any letter case.

    Any other `text` raises `InputError`, which names the command-line option `flag`.
    """
    if text.lower() == keyword:
        return None
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{flag} must be an integer or {keyword}, not {text!r}.") from None


def parse_controls(text: str) -> list[str]:
    """Return the names in the comma-separated `--controls` value, or every name for "all".

    A control, such as "no_memory", repeats the experiment with one property of the circuit removed.
    """
    from qrp_hw.compiler.ablations import CONTROLS

    if text.lower() == "all":
        return list(CONTROLS)
    return text.lower().replace(",", " ").split()


def parse_placement(gap: int, copies: str) -> Placement | None:
    """Return the qubit layout options, or None if `gap` and `copies` have their defaults.

    Args:
        gap: The number of unused qubits between reservoirs.
        copies: The number of parallel copies of each reservoir, or "fill" for as many as fit.
    """
    from qrp_hw.compiler.layout import Placement

    copy_count = _parse_integer_or_keyword("--copies", copies, "fill")
    copies_option: int | Literal["fill"] = "fill" if copy_count is None else copy_count
    placement = Placement(gap=gap, copies=copies_option)
    return None if placement == Placement() else placement
