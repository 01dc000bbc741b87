"""Unpack a run's stored shots into one array in time order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.programs.observable_sets import format_label
from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.array_types import BoolArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.paulis import PAULI_LABELS
from qrp_hw.utils.validation import validate_choice, validate_integer


@dataclass(frozen=True, kw_only=True)
class BitSelection:
    """The arguments of `Run.get_bits`, which documents them."""

    basis: int | str | None
    series: int | None
    node: int | None
    scale: int


class _BitSource(NamedTuple):
    """The position of one reservoir's outcomes in the stored shots.

    Attributes:
        basis_index: The `ShotRange.basis` of the circuits that have them.
        bit_indices: The bits of a row, by ascending qubit. Shape (copies, measured qubits).
    """

    basis_index: int
    bit_indices: list[list[int]]


def load_bits(run: StoredRun, request: Request, selection: BitSelection) -> BoolArray:
    """Return the outcomes of `selection`, shape (shots, steps, measured qubits).

    `request` selects the rows and shots, all of which `run` must have. Each stored shot range is
    written to its own rows and shot indices, so jobs may divide the series differently. The
    steps before the run's `first_output_step` have no outcomes, and are omitted.

    Raises:
        InputError: `selection` is invalid or ambiguous, or the array exceeds the memory.
    """
    inputs = request.inputs
    series = _resolve_index("series", selection.series, inputs.rows // inputs.steps)
    played_lengths = run.request.inputs.played_lengths
    step_count = inputs.steps
    if played_lengths is not None:
        step_count = min(step_count, int(played_lengths[series]))
    mitigation = run.manifest.parsed_mitigation
    validate_choice("scale", selection.scale, mitigation.scales)
    variants = mitigation.get_variant_indices(selection.scale)
    layout = run.build_layout(run.request.observable_sets)
    sources = [_find_source(layout, index, selection) for index in range(layout.n_reservoirs)]
    offsets = np.cumsum([0] + [len(source.bit_indices[0]) for source in sources]).tolist()
    shots = divide_shots(request.shots, run.manifest.shot_divisor)

    shape = (len(variants), layout.copies, shots, step_count, offsets[-1])
    require_memory(
        float(np.prod(shape, dtype=float)),
        "The bits of this run",
        "Use Run.records, which yields them packed and in batches.",
    )
    bits = np.zeros(shape, bool)
    for job in run.list_done_jobs():
        for shot_range, words in run.read_batches(job, inputs.steps, shots):
            range_series, first_step = divmod(shot_range.output_start, inputs.steps)
            if range_series != series or shot_range.variant not in variants:
                continue
            words = words[: max(0, step_count - first_step)]
            block = bits[
                variants.index(shot_range.variant),
                :,
                shot_range.first_shot : shot_range.first_shot + shot_range.shots,
                first_step : first_step + len(words),
            ]
            for index, (basis_index, bit_indices) in enumerate(sources):
                if basis_index == shot_range.basis:
                    packed = np.ascontiguousarray(words[:, bit_indices], "<u8").view(np.uint8)
                    outcomes = np.unpackbits(packed, -1, shot_range.shots, "little")
                    block[..., offsets[index] : offsets[index + 1]] = outcomes.transpose(1, 3, 0, 2)
    return bits.reshape(-1, step_count, offsets[-1])[:, run.manifest.first_output_step :]


def _resolve_index(name: str, index: int | None, count: int) -> int:
    """Validate the argument `name`, which selects one of `count` items and is optional for one."""
    if index is None and count > 1:
        raise InputError(f"This run needs a selection. Give {name}, from 0 to {count - 1}.")
    return validate_integer(name, 0 if index is None else index, 0, count - 1)


def _list_settings(layout: MeasurementLayout, reservoir_index: int) -> list[tuple[int, int]]:
    """Return the step index and the index among that step's bases, for each basis of a reservoir.

    A reservoir whose bases run in parallel has several steps. Those of further copies are omitted.
    """
    return [
        (step_index, index)
        for step_index in range(len(layout.observables) // layout.copies)
        if layout.reservoir_indices[step_index] == reservoir_index
        for index in range(len(layout.observables[step_index].bases))
    ]


def _find_source(
    layout: MeasurementLayout, reservoir_index: int, selection: BitSelection
) -> _BitSource:
    """Return where the outcomes of one reservoir are, in the basis and node of `selection`.

    A reservoir with only one basis or node has it in every selection by index.
    """
    settings = _list_settings(layout, reservoir_index)
    reservoir = layout.observables[settings[0][0]].reservoir
    labels = []
    for step_index, index in settings:
        codes = layout.observables[step_index].bases[index]
        paulis = {qubit: PAULI_LABELS[code] for qubit, code in codes.items()}
        labels.append(format_label(paulis, reservoir.n_qubits))
    basis = selection.basis
    if basis is None and len(labels) > 1:
        raise InputError(f"This run measured the bases {labels}. Give one of them as basis.")
    if isinstance(basis, str):
        position = _find_label(labels, basis.upper())
    else:
        max_count = max(len(_list_settings(layout, k)) for k in range(layout.n_reservoirs))
        position = _resolve_shared_index("basis", basis, len(labels), max_count)
    max_node_count = max(item.reservoir.virtual_nodes for item in layout.observables)
    node = _resolve_shared_index("node", selection.node, reservoir.virtual_nodes, max_node_count)

    step_index, index = settings[position]
    basis_index = index * reservoir.virtual_nodes + node
    order = np.argsort(list(layout.get_basis(step_index, basis_index)))
    steps_per_copy = len(layout.observables) // layout.copies
    bit_offsets = layout.get_bit_offsets(basis_index)[step_index:-1:steps_per_copy]
    return _BitSource(basis_index, [(offset + order).tolist() for offset in bit_offsets])


def _resolve_shared_index(name: str, index: int | None, count: int, max_count: int) -> int:
    """Return `index` for a reservoir with `count` items, in a run where some have `max_count`."""
    index = _resolve_index(name, index, max_count)
    return 0 if count == 1 else _resolve_index(name, index, count)


def _find_label(labels: list[str], basis: str) -> int:
    """Return the index in `labels` of `basis`, or of the first label with only the letter `basis`.

    Raises:
        InputError: There is no such label.
    """
    for index, label in enumerate(labels):
        if basis == label or set(label) - {"I"} == {basis}:
            return index
    raise InputError(f"This run measured the bases {labels}, and not {basis!r}. Give one of them.")
