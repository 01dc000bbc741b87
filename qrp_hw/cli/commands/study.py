"""The `qrp-hw study` command, which lists or runs the built-in numerical studies."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from qrp_hw.cli import console, options
from qrp_hw.cli.outputs import compute_command_id, get_resumable_directory
from qrp_hw.cli.table_output import exit_on_failed_cells, print_result_table
from qrp_hw.exceptions import InputError
from qrp_hw.utils.output_files import Output

if TYPE_CHECKING:
    from qrp_hw.studies.registry import Study

_declare_study_option = partial(Option, rich_help_panel="Study options")


def run_study(
    context: Context,
    name: Annotated[
        str | None, Argument(metavar="NAME", help="The study to run. Omit it to list the studies.")
    ] = None,
    reservoir: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="The name or file of a spec, whose reservoirs replace the study's random "
            "reservoirs.",
        ),
    ] = None,
    device: Annotated[
        str | None,
        Option(
            metavar="SNAPSHOT",
            help="The name or file of a calibration snapshot, whose noise applies to every curve.",
        ),
    ] = None,
    noise: Annotated[
        list[str] | None,
        Option(
            metavar="NOISE",
            help="The noise of one curve, such as ideal, fez*0.5 or damping:0.1. Repeat it for "
            "several curves.",
        ),
    ] = None,
    observable: Annotated[
        str,
        Option(
            metavar="PAULI",
            help="The observable to study: a Pauli label, one letter for the first "
            "accessible qubit, or global for Z on every qubit. By default, "
            "memory-capacity reads the spec's observables instead.",
        ),
    ] = "Z",
    sizes: Annotated[
        str | None,
        _declare_study_option(
            metavar="A+H[,...]",
            help="The numbers of accessible and hidden qubits, such as 1+2,1+3.",
        ),
    ] = None,
    samples: Annotated[
        int | None,
        _declare_study_option(
            metavar="N",
            help="The number of random samples, such as reservoirs, for each data point. Most "
            "studies require at least 8.",
        ),
    ] = None,
    steps: Annotated[
        int | None, _declare_study_option(metavar="N", help="The number of time steps.")
    ] = None,
    shots: Annotated[
        int | None,
        _declare_study_option(metavar="N", help="The number of shots for each time step."),
    ] = None,
    delays: Annotated[
        int | None,
        _declare_study_option(
            metavar="N", help="The number of past inputs that the memory capacity sums over."
        ),
    ] = None,
    strengths: Annotated[
        str | None,
        _declare_study_option(
            metavar="X[,X...]",
            help="The strengths of the study's noise, or of a lattice's coupling in the study "
            "scaling.",
        ),
    ] = None,
    depths: Annotated[
        str | None,
        _declare_study_option(metavar="N[,N...]", help="The numbers of layers in the circuit."),
    ] = None,
    times: Annotated[
        str | None,
        _declare_study_option(
            metavar="X[,X...]", help="The evolution times of the Ising Hamiltonian in one step."
        ),
    ] = None,
    slices: Annotated[
        str | None,
        _declare_study_option(
            metavar="N[,N...]", help="The numbers of Trotter slices in one step."
        ),
    ] = None,
    qubits: Annotated[
        str | None, _declare_study_option(metavar="N[,N...]", help="The numbers of qubits.")
    ] = None,
    nodes: Annotated[
        str | None,
        _declare_study_option(
            metavar="N[,N...]",
            help="The numbers of virtual nodes: the times within one step at which features are "
            "read.",
        ),
    ] = None,
    seed: Annotated[
        int, Option(metavar="N", help="The seed of the random reservoirs and inputs.")
    ] = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.ResumableOut = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run a numerical study, and plot it against its theory.

    Without NAME, it lists the studies, with the study options that each takes and their defaults.
    """
    if name is None:
        _print_study_list()
        return
    from qrp_hw.devices.noise_spec import parse_noise
    from qrp_hw.reports.study import STUDY_FILE_NAMES, write_study
    from qrp_hw.studies import registry

    integer_options = {"samples": samples, "steps": steps, "shots": shots, "delays": delays}
    list_options = {
        "strengths": strengths,
        "depths": depths,
        "times": times,
        "slices": slices,
        "qubits": qubits,
        "nodes": nodes,
        "sizes": sizes,
    }
    study_options: dict[str, Any] = {
        option: value for option, value in integer_options.items() if value is not None
    }
    for option, text in list_options.items():
        if text is not None:
            study_options[option] = _parse_list_option(option, text)

    output_directory = get_resumable_directory(out, name)
    noise_specs = [parse_noise(text) for text in (device, *(noise or ()))]
    call_id = compute_command_id(context, noise_specs)
    output = Output(output_directory, STUDY_FILE_NAMES, call_id, overwrite)
    output.check()
    with console.show_progress() as progress:
        result = registry.study(
            name,
            reservoir,
            device=device,
            noise=noise or None,
            observable=observable,
            seed=seed,
            store=output_directory,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            **study_options,
        )
    write_study(result, output)
    written_files = f"{', '.join(STUDY_FILE_NAMES)} in {output_directory}"
    description = f"{result.description}\n{_describe_columns(result)}"
    table = result.table
    summary_query = registry.STUDIES[result.name].summary_query
    if summary_query and not as_json and "error" not in table:
        table = table.query(summary_query).dropna(axis="columns", how="all")
        description += f" These are the rows of table.csv with {summary_query}."
    print_result_table(table, description, written_files, as_json=as_json)
    exit_on_failed_cells(result.table)


def _describe_columns(result: Study) -> str:
    """Return a line that separates the simulated columns of a study from its reference curves."""
    text = "method.txt has the settings and defines the columns. stderr is the standard error."
    columns = [name for panel in result.panels for name in panel.theory_labels]
    reference_columns = [name for name in dict.fromkeys(columns) if name in result.table]
    if reference_columns:
        text += f" Theory or reference values: {', '.join(reference_columns)}."
    return text


def _print_study_list() -> None:
    """Print each study's name, default options and summary."""
    from qrp_hw.studies.registry import STUDIES, get_default_options

    for name, definition in STUDIES.items():
        default_flags = [
            f"--{option} {_format_option_value(value)}"
            for option, value in get_default_options(name).items()
        ]
        console.print_lines(f"{name} {' '.join(default_flags)}", f"    {definition.summary}")


def _parse_list_option(option: str, text: str) -> list[float | tuple[int, ...]]:
    """Return the comma-separated items of `text`: tuples if `option` is "sizes", else numbers."""
    try:
        if option == "sizes":
            return [_parse_size(item) for item in text.split(",")]
        return [_parse_number(item) for item in text.split(",")]
    except ValueError:
        expected = "1+2,1+3" if option == "sizes" else "numbers separated by commas"
        raise InputError(f"--{option} takes {expected}, not {text!r}.") from None


def _parse_size(text: str) -> tuple[int, ...]:
    """Return the accessible and hidden qubit counts in a `text` such as "1+2" or "1x2"."""
    return tuple(map(int, text.lower().replace("x", "+").split("+")))


def _parse_number(text: str) -> float:
    """Return `text` as an `int` if it has only digits, and as a `float` otherwise."""
    return int(text) if text.strip().isdecimal() else float(text)


def _format_option_value(value: object) -> str:
    """Return an option's value in command-line syntax, such as "1+2,1+3" for ((1, 2), (1, 3))."""
    if not isinstance(value, tuple):
        return str(value)
    item_texts = []
    for item in value:
        item_texts.append("+".join(map(str, item)) if isinstance(item, tuple) else str(item))
    return ",".join(item_texts)
