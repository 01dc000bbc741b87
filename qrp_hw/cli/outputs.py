"""Choose and check a command's output before the command does any work."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from itertools import count
from pathlib import Path

from typer import Context

from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.utils.digests import compute_file_checksum
from qrp_hw.utils.output_files import Output

# These options do not change a command's results.
_IGNORED_OPTIONS = ("out", "overwrite", "as_json", "workers", "scheduler", "max_seconds")


def compute_command_id(context: Context, *loaded_inputs: object) -> str:
    """Return a hash of the running command that is equal for calls with equal results.

    It covers the command's name and options, the contents of the files that they name, and
    `loaded_inputs`, which are objects loaded from indirectly named files.
    """
    from qrp_hw.forecasting.call_ids import compute_call_id
    from qrp_hw.specs import load_spec

    options = {
        name: value for name, value in context.params.items() if name not in _IGNORED_OPTIONS
    }
    later_names = [field.name for field in fields(JobOptionGroup)] + ["method", "tolerance"]
    later_names += ["closed_loop", "delays", "nodes"]
    for name in later_names:  # an earlier release's hash lacks these options
        if options.get(name) is None:
            options.pop(name, None)
    if context.info_name == "plan" and options.get("store") is None:  # likewise
        options.pop("store", None)
    if options.get("reservoir"):
        options["reservoir"] = load_spec(options["reservoir"])  # a spec can name further files
    return compute_call_id(context.info_name, _hash_files(options), _hash_files(loaded_inputs))


def prepare_output(
    context: Context,
    default_directory: Path,
    file_names: Iterable[str],
    *loaded_inputs: object,
) -> Output:
    """Return the `Output` to which a command with `--out` and `--overwrite` writes its files.

    Args:
        context: The Typer context, which has the command's name and option values.
        default_directory: The directory to use without `--out`. It gets a numeric suffix if
            another call uses it.
        file_names: The files that the command can write.
        *loaded_inputs: Further objects that determine the results, such as a loaded model. They
            are hashed with the options, to recognize a repeated call.

    Raises:
        InputError: The directory is not writable, or a write would replace the data file or,
            without `--overwrite`, different results.
    """
    out = context.params["out"]
    data_file = context.params.get("file")
    output = choose_output(
        Path(out) if out else None,
        default_directory,
        file_names,
        compute_command_id(context, *loaded_inputs),
        overwrite=context.params["overwrite"],
    )
    output.check(Path(data_file) if data_file else None)
    return output


def choose_output(
    out: Path | None,
    default_directory: Path,
    file_names: Iterable[str],
    call_id: str,
    *,
    overwrite: bool = False,
) -> Output:
    """Return the `Output` to which a command writes, without checking that it is writable.

    Args:
        out: The value of `--out`, which is used unchanged unless it is None.
        default_directory: The directory otherwise. It gets the suffix -2, -3 and so on until it is
            new or reserved for `call_id`.
        file_names: The files that the command can write.
        call_id: The hash of the command's inputs, which recognizes a repeated call.
        overwrite: Whether the files may replace different results.
    """
    output = Output(out or default_directory, tuple(file_names), call_id, overwrite)
    if out is not None:
        return output
    suffixes = count(2)
    while output.directory.exists() and not output.is_reserved():
        output = replace(output, directory=Path(f"{default_directory}-{next(suffixes)}"))
    return output


def get_resumable_directory(out: Path | None, name: str) -> Path:
    """Return `out`, or else results/`name`. It gets no suffix, so that a repeated call resumes."""
    return out or Path("results", Path(name).name)


def _hash_files(value: object) -> object:
    """Return `value` with each path of an existing file, at any depth, replaced by its checksum."""
    if isinstance(value, str | Path):
        return compute_file_checksum(Path(value)) if Path(value).is_file() else str(value)
    if isinstance(value, Mapping):
        return {key: _hash_files(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return [_hash_files(item) for item in value]
    return value
