"""The input rows that a stored run executes: their manifest fields, and their extension."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.programs.builder import choose_chunks
from qrp_hw.programs.overlaps import iterate_cut_errors
from qrp_hw.programs.program import Program
from qrp_hw.programs.protocols import tile_series_chunks
from qrp_hw.programs.request import Request
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.storage.schema import Manifest
from qrp_hw.utils.option_names import format_option


def describe_extent(program: Program) -> dict[str, Any]:
    """Return the manifest fields that record the protocol, chunks and input shape of `program`."""
    return {
        "protocol": program.protocol,
        "overlap": program.overlap,
        "chunks": _list_longest_series_chunks(program.chunks, program.inputs),
        **_describe_inputs(program.inputs),
    }


def list_manifest_chunks(manifest: Manifest) -> Chunks:
    """Return the (start, output_start, stop) rows of the run's circuits, through all series.

    A circuit runs rows `start:stop`, and the outcomes from `output_start` on are kept. Padding rows
    are excluded.
    """
    series_length = manifest.shape[-1]
    lengths = manifest.played_lengths or [series_length] * math.prod(manifest.shape[:-1])
    return tile_series_chunks(np.array(manifest.chunks), series_length, np.array(lengths))


def covers_played_rows(stored: Inputs, requested: Inputs) -> bool:
    """Return whether `stored` executes every row that `requested` does, in their common steps.

    A series is executed ("played") up to its length in `get_played_lengths`. The rest is padding.
    `stored` must also have features from the `first_output_step` of `requested` on.
    """
    if stored.first_output_step > requested.first_output_step:
        return False
    required_lengths = np.minimum(requested.get_played_lengths(), stored.steps)
    return bool((required_lengths <= stored.get_played_lengths()).all())


def merge_inputs(stored: Inputs, requested: Inputs) -> Inputs:
    """Return `stored`, or `requested` if it has more steps.

    In the second case, each series' executed length (`played_lengths`) is the larger of the two.
    """
    if requested.steps <= stored.steps:
        return stored
    lengths = np.maximum(stored.get_played_lengths(), requested.get_played_lengths())
    is_uniform = (lengths == requested.steps).all()
    return replace(
        requested,
        played_lengths=None if is_uniform else lengths,
        first_output_step=stored.first_output_step,
    )


def extend_manifest(manifest: Manifest, request: Request, program: Program) -> Manifest:
    """Return `manifest` with circuits' row ranges (chunks) added for the new rows of `request`.

    `program` is compiled for the stored, shorter inputs. Its protocol stays, so that the old and
    new shots have one bit layout. An automatic overlap or window is chosen again, because the new
    rows may need a longer one.
    """
    inputs = request.inputs
    if manifest.protocol != "window":
        request = replace(request, protocol=manifest.protocol)
    chunk_choice = choose_chunks(request, replace(program, inputs=inputs), manifest.shape[-1])
    new_chunks = _list_longest_series_chunks(chunk_choice.chunks, inputs)
    overlaps = [value for value in (manifest.overlap, chunk_choice.overlap) if value is not None]
    if manifest.protocol == "window" and chunk_choice.protocol == "restart":
        overlaps.append(inputs.steps - 1)
    return manifest.copy_with(
        overlap=max(overlaps, default=None),
        chunks=manifest.chunks + new_chunks,
        **_describe_inputs(inputs),
    )


def require_accurate_chunks(
    program: Program, chunks: Chunks, shots: int, run_directory: Path
) -> None:
    """Raise `InputError` if splitting the series into circuits biases a feature beyond shot noise.

    Each of `chunks`, the circuits of the stored and future shots of `program`, replays only some
    earlier rows. The simulated error from that is compared with 1 / sqrt(`shots`), unless the
    simulation exceeds the memory. `run_directory` names the run in the message.
    """
    truncated_chunks = chunks[chunks[:, 0] % program.inputs.steps > 0]
    if not len(truncated_chunks):
        return
    overlap = (truncated_chunks[:, 1] - truncated_chunks[:, 0]).min()
    largest_error = 0.0
    with suppress(TooLargeError):
        largest_error = max(iterate_cut_errors(program, chunks))
    shot_noise = 1 / math.sqrt(shots)
    if largest_error > shot_noise:
        raise InputError(
            f"The run in {run_directory} has chunks with an overlap of only {overlap} rows, which "
            f"changes a feature by {largest_error:.2g} on these inputs. The shot noise at "
            f"{format_option('shots', shots)} is {shot_noise:.2g}. Start a new run with another "
            f"{format_option('seed')}, or read the stored shots with Run.load."
        )


def _describe_inputs(inputs: Inputs) -> dict[str, object]:
    """Return the manifest fields `shape`, `played_lengths` and `first_output_step` of `inputs`."""
    lengths = inputs.played_lengths
    return {
        "shape": list(inputs.shape),
        "played_lengths": None if lengths is None else lengths.tolist(),
        "first_output_step": inputs.first_output_step,
    }


def _list_longest_series_chunks(chunks: Chunks, inputs: Inputs) -> list[tuple[int, ...]]:
    """Return the (start, output_start, stop) rows of each circuit of the longest series.

    `chunks` has those of all series, with rows numbered across series. The result numbers rows
    within the series. Shorter series use a prefix of it.
    """
    series_index = int(inputs.get_played_lengths().argmax())
    series_chunks = chunks[chunks[:, 1] // inputs.steps == series_index]
    return [tuple(row) for row in (series_chunks - series_index * inputs.steps).tolist()]
