"""Shots that include the dynamic crosstalk of a `CrosstalkPlan`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from qrp_hw.programs.crosstalk_plan import CrosstalkPlan
from qrp_hw.programs.observables import Observables
from qrp_hw.programs.program import Program
from qrp_hw.programs.seed_keys import compute_row_keys, compute_variant_key
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange
from qrp_hw.simulation.engine import Engine, correct_sampled_rows
from qrp_hw.simulation.measurements import build_parity_measurements
from qrp_hw.utils.array_types import FloatArray

_CORRECTION_SEED_KEY = 1  # distinguishes the corrections' random numbers from the samplers'


def sample_jointly(
    plan: CrosstalkPlan, sample: Callable[[Program], Iterable[ShotBatch]]
) -> Iterator[ShotBatch]:
    """Yield the shots of `plan.program`, with each group of `plan` sampled as one step.

    The groups must be disjoint. `sample` yields the shots of a program's separate steps.
    """
    program = plan.program
    layout = program.layout
    joined_indices = [index for group in plan.groups for index in group]
    separate_indices = [index for index in range(len(program.steps)) if index not in joined_indices]
    steps = [program.steps[index] for index in separate_indices]
    observables = [layout.observables[index] for index in separate_indices]
    columns = [layout.columns[index] for index in separate_indices]
    for group, step in plan.joint_steps.items():
        labels = [
            (label + "I" * offset).rjust(step.reservoir.n_qubits, "I")
            for index, offset in plan.get_qubit_offsets(group).items()
            for label in layout.observables[index].labels
        ]
        bases = tuple(plan.get_joint_basis(group, index) for index in range(layout.n_bases))
        steps.append(step)
        observables.append(Observables(step.reservoir, tuple(labels), bases))
        columns.append(np.concatenate([layout.columns[index] for index in group]))
    joint_layout = replace(layout, observables=tuple(observables), columns=tuple(columns))
    for shot_range, bits in sample(replace(program, steps=tuple(steps), layout=joint_layout)):
        offsets = layout.get_bit_offsets(shot_range.basis)
        bit_indices = [
            bit_index
            for index in (*separate_indices, *joined_indices)
            for bit_index in range(offsets[index], offsets[index + 1])
        ]
        yield ShotBatch(shot_range, np.take(bits, np.argsort(bit_indices), axis=1))


class ShotCorrector:
    """Redraws a few separately sampled outcomes, so that they follow the plan's distribution.

    Each row of each reservoir is corrected alone. Crosstalk therefore adds no correlation between
    the shots of different reservoirs.

    Args:
        plan: The joint simulations.
        shot_ranges: All ranges that `correct_batch` will receive shots of.
        seed: The run's seed.
    """

    def __init__(self, plan: CrosstalkPlan, shot_ranges: Sequence[ShotRange], seed: int) -> None:
        """Assign each distinct chunk of `shot_ranges` its rows among the simulated parities."""
        self._plan = plan
        self._seed = seed
        self._step_indices = sorted({index for group in plan.groups for index in group})
        self._first_rows: dict[tuple[int, ...], int] = {}
        row_count = 0
        for chunk in sorted({tuple(shot_range[:3]) for shot_range in shot_ranges}):
            self._first_rows[chunk] = row_count
            row_count += chunk[2] - chunk[1]
        self._parities: dict[int, list[tuple[FloatArray, FloatArray]]] = {}

    def correct_batch(self, batch: ShotBatch) -> ShotBatch:
        """Correct the bits of `batch` in place, and return it."""
        if not self._step_indices:
            return batch
        program = self._plan.program
        shot_range, bits = batch
        basis_index = shot_range.basis
        if basis_index not in self._parities:
            self._parities = {basis_index: self._compute_parities(basis_index)}
        first_row = self._first_rows[shot_range[:3]]
        rows = slice(first_row, first_row + len(bits))
        input_rows = np.arange(shot_range.output_start, shot_range.stop)
        row_ids = compute_row_keys(input_rows, program.inputs.steps)
        offsets = program.layout.get_bit_offsets(basis_index)
        spawn_key = (basis_index, compute_variant_key(program), _CORRECTION_SEED_KEY)
        seed_sequence = np.random.SeedSequence(self._seed, spawn_key=spawn_key)
        seeds = seed_sequence.generate_state(len(program.steps), np.uint64)
        items = zip(self._step_indices, self._parities[basis_index], strict=True)
        for index, (sampled, target) in items:
            step_bits = bits[:, offsets[index] : offsets[index + 1]]
            correct_sampled_rows(
                step_bits, sampled[rows], target[rows], seeds[index], row_ids, shot_range.first_shot
            )
        return batch

    def _compute_parities(self, basis_index: int) -> list[tuple[FloatArray, FloatArray]]:
        """Return the mean parities of each corrected step, without and with dynamic crosstalk."""
        program = self._plan.program
        items = []
        for index in self._step_indices:
            basis = program.layout.get_basis(index, basis_index)
            qubit_count = program.steps[index].reservoir.n_qubits
            items.append((index, build_parity_measurements(basis, qubit_count)))
        expansion = self._plan.expand(items, basis_index)
        chunks = np.array(list(self._first_rows))
        values = [
            Engine(step, program.inputs, "exact").plan_values(measurements, chunks).compute()
            for step, measurements in expansion.simulations
        ]
        return list(zip(values[: len(items)], expansion.combine_values(values), strict=True))
