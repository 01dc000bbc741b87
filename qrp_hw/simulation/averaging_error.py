"""Estimate the error of averaging the reset memory of wide quantum inputs."""

from dataclasses import replace

import numpy as np

from qrp_hw.compiler.averaged_reset import average_reset_memory
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.step_operators import StepOperators, build_step_operators

_PROBE_CHUNK_COUNT = 2
_PROBE_ROW_COUNT = 16


def estimate_averaging_error(
    operators: StepOperators, measurements: Measurements, chunks: Chunks
) -> float:
    """Return the estimated rms error of `average_reset_memory` in the values of `measurements`.

    `operators` has the step before averaging. The estimate is the rms change of the values between
    fair last outcomes and last outcomes of 0, in the first rows of a few of `chunks`. That is the
    error if every outcome is 0. It is too large if the outcomes are nearly fair and independent.
    """
    longest_indices = np.argsort(chunks[:, 0] - chunks[:, 2], kind="stable")[:_PROBE_CHUNK_COUNT]
    probe_chunks = chunks[longest_indices]
    row_count = min(_PROBE_ROW_COUNT, int((probe_chunks[:, 2] - probe_chunks[:, 0]).min()))
    rows = (probe_chunks[:, :1] + np.arange(row_count)).ravel()
    inputs = operators.inputs.select_rows(rows, (len(probe_chunks), row_count))
    preparations = tuple(operators.step.preparations[row] for row in rows)
    step = replace(operators.step, preparations=preparations)
    starts = np.arange(0, len(rows), row_count)
    last_row_chunks = np.column_stack([starts, starts + row_count - 1, starts + row_count])
    averaged_values, memoryless_values = (
        ExpectationJob(build_step_operators(item, inputs), measurements, last_row_chunks).compute()
        for item in (average_reset_memory(step, row_count), replace(step, reset_memory={}))
    )
    return float(np.sqrt(np.mean((averaged_values - memoryless_values) ** 2)))
