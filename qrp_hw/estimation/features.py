"""`Features`, the result of a run: estimated expectation values and their metadata."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.estimation.drift import Drift
from qrp_hw.mitigation.options import Mitigation
from qrp_hw.programs.observable_sums import ObservableSums
from qrp_hw.programs.program import Program
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.origins import get_origin_name

if TYPE_CHECKING:
    from pandas import DataFrame

# A `type` alias is evaluated lazily, so `inspect.signature` works without importing pandas.
type FeatureFrame = DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Estimated expectation values of M observables after each time step.

    Attributes:
        values: The estimates, shape (steps, M) or (series, steps, M). Those of Pauli strings lie
            in [-1, 1] unless they are mitigated.
        stderr: The standard errors, in the shape of `values`. They are 0 for exact values.
        labels: The M Pauli labels, or linear combinations such as `0.5*IZ + ZI`. With several
            reservoirs, `r2:IZ` is `IZ` of the third.
        shots: The minimum shot count of any value, or None if the values are exact.
        counts: The minimum shot count of each observable, shape (M,), or None if the values are
            exact. With `shadows`, the observables have different counts.
        seed: The seed of simulated shots, whether passed or generated. Passing it again
            reproduces the shots.
        backend: A description of the backend that ran the program.
        measured: True if the shots come from hardware, False for any simulation, and None if
            their origin is unknown.
        folder: The run directory that stores the shots, or None if they are not stored.
        drift: The result of the drift test, if several hardware jobs measured the same rows.
        mitigation: The full names of the mitigation methods that were applied to `values`.
        pause: The seconds for which every qubit waited in each step. A hardware run may add a
            pause after a buffer overflow.
        played_lengths: For sequences of different lengths, the number of executed rows of each,
            shape (series,). The remaining rows are padding, and their values are NaN. It is None
            if every row was executed.
        first_output_step: The first step of each series that has values. The earlier ones are NaN.
            It is 1 for the tasks on pairs of states, and otherwise 0.
        truncation_error: The estimated rms error that an approximate simulation, such as one by
            clusters, causes in the unmitigated Pauli values. It is the largest over reservoirs and
            bases, and is not part of `stderr`. It is 0 for exact simulations and for hardware.
    """

    values: FloatArray
    stderr: FloatArray
    labels: list[str]
    _: KW_ONLY
    shots: int | None
    seed: int | None
    backend: str
    counts: IntArray | None = None
    measured: bool | None = False
    folder: Path | None = None
    drift: Drift | None = None
    mitigation: tuple[str, ...] = ()
    pause: float = 0.0
    played_lengths: IntArray | None = None
    first_output_step: int = 0
    truncation_error: float = 0.0
    _raw: Features | None = None
    _paulis: Features | None = None
    _program: Callable[[], Program] | Program | None = None

    @classmethod
    def from_program(
        cls,
        program: Program,
        values: FloatArray,
        stderr: FloatArray,
        backend: str,
        seed: int | None,
        truncation_error: float = 0.0,
    ) -> Features:
        """Build the features of `program` from arrays with all series concatenated.

        Args:
            program: The program that was run. It supplies the labels, shot counts and shape.
            values: The estimates, shape (series * steps, M).
            stderr: The standard errors, in the shape of `values`.
            backend: A description of the backend.
            seed: The seed of simulated shots, or None.
            truncation_error: The estimated rms error of an approximate simulation.

        Returns:
            Features whose arrays have the leading axes of `program.inputs`.

        :meta private:
        """
        shape = (*program.inputs.shape, -1)
        counts = program.counts if program.shots_per_circuit else None
        return cls(
            values.reshape(shape),
            stderr.reshape(shape),
            list(program.layout.labels),
            shots=None if counts is None else int(counts.min()),
            counts=counts,
            seed=seed,
            backend=backend,
            pause=program.pause,
            played_lengths=program.inputs.played_lengths,
            first_output_step=program.inputs.first_output_step,
            truncation_error=truncation_error,
            _program=program,
        )

    def get_played_mask(self) -> BoolArray:
        """Return True for each executed row, and False for padding and before `first_output_step`.

        Returns:
            Shape (steps,) or (series, steps), which is that of `values` without its last axis.
        """
        shape = self.values.shape[:-1]
        step_indices = np.arange(shape[-1])
        is_output = step_indices >= self.first_output_step
        if self.played_lengths is None:
            return np.ones(shape, bool) & is_output
        return (step_indices < self.played_lengths[:, None]) & is_output

    def find_played_block(self) -> tuple[BoolArray, int]:
        """Find the largest rectangular block of series and leading steps that has no padding.

        Returns:
            A mask of the block's series, shape (series,), and the block's step count. The steps
            begin at `first_output_step`.

        :meta private:
        """
        lengths = np.atleast_1d(self.get_played_mask().sum(axis=-1))
        descending_lengths = np.sort(lengths)[::-1]
        row_counts = descending_lengths * np.arange(1, len(lengths) + 1)
        step_count = int(descending_lengths[row_counts.argmax()])
        return lengths >= step_count, step_count

    def with_mitigation(
        self, mitigation: Mitigation, values: FloatArray, stderr: FloatArray
    ) -> Features:
        """Return a copy of these raw features that contains mitigated estimates of the same run.

        Args:
            mitigation: The methods that produced `values`.
            values: The mitigated estimates, with as many elements as `self.values`.
            stderr: The standard errors of `values`.

        Returns:
            Features whose `raw` property has the original estimates. If `mitigation` includes no
            readout correction or extrapolation, `values` and `stderr` are ignored.

        :meta private:
        """
        raw_features = replace(self, mitigation=mitigation.raw.names)
        if mitigation == mitigation.raw:
            return raw_features
        return replace(
            self,
            values=values.reshape(self.values.shape),
            stderr=stderr.reshape(self.values.shape),
            mitigation=mitigation.names,
            _raw=raw_features,
        )

    def select_sums(self, sums: ObservableSums | None) -> Features:
        """Return the features `sums`, whose estimates follow those of `labels` in the last axis.

        The estimates of `labels` become the result's `paulis`. None returns this object.

        :meta private:
        """
        if sums is None:
            return self
        raw = self._raw and self._raw.select_sums(sums)
        values = np.split(self.values, [len(self.labels)], axis=-1)
        stderr = np.split(self.stderr, [len(self.labels)], axis=-1)
        paulis = replace(self, values=values[0], stderr=stderr[0], _raw=raw and raw.paulis)
        return replace(
            self,
            values=np.ascontiguousarray(values[1]),
            stderr=np.ascontiguousarray(stderr[1]),
            labels=list(sums.labels),
            counts=None if self.counts is None else sums.compute_min_counts(self.counts),
            _raw=raw,
            _paulis=paulis,
        )

    @property
    def paulis(self) -> Features:
        """The features of each Pauli string in the observables. Without sums, it is this object."""
        return self._paulis or self

    @property
    def raw(self) -> Features:
        """The features of the same run without readout correction or extrapolation."""
        return self._raw or self

    @property
    def has_program(self) -> bool:
        """Whether `program` exists, which it does for the features of a run.

        :meta private:
        """
        return self._program is not None

    @property
    def program(self) -> Program:
        """The program that was run. A stored run's program is recompiled on first access."""
        assert self._program is not None
        return self._program() if callable(self._program) else self._program

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle, without the program, which worker processes do not return."""
        return vars(self) | {"_program": None}

    def to_frame(self) -> FeatureFrame:
        """Return `values` as a pandas `DataFrame`.

        Returns:
            A frame with one column for each label, indexed by step or by (series, step).
        """
        import pandas as pd

        shape = self.values.shape[:-1]
        level_names = ["series", "step"][-len(shape) :]
        multi_index = pd.MultiIndex.from_product([range(size) for size in shape], names=level_names)
        index = multi_index if len(shape) > 1 else multi_index.levels[0]
        rows = self.values.reshape(-1, len(self.labels))
        return pd.DataFrame(rows, index, self.labels)

    def __repr__(self) -> str:
        sampling = "exact" if self.shots is None else f"{self.shots:,} shots"
        if self.counts is not None and self.counts.max() != self.shots:
            sampling = f"{self.shots:,} to {self.counts.max():,} shots"
        methods = ", ".join([sampling, *self.mitigation])
        if self.pause:
            methods += f", a pause of {self.pause * 1e6:g} µs in each step"
        if self.truncation_error:
            methods += f", truncation error {self.truncation_error:.1g}"
        origin = get_origin_name(self.measured)
        return f"Features(shape {self.values.shape}, {methods}, {origin}, {self.backend})"
