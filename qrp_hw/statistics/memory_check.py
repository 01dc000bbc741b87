"""Estimate how much of the hidden qubits' simulated memory a run's features contain.

The memory signal is the part of the simulated features that hidden qubits without memory do not
reproduce. The measured features' regression slope on it is 1 on average over the draws of the
assumed values, and 0 if the hidden qubits lose their state in every step.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import Dephasing, NoiseChannel, NoisyReset
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.statistics.noise_ensemble import simulate_raw_values
from qrp_hw.utils.array_types import FloatArray, IntArray

MIN_MEMORY = 0.5
# A hidden qubit that relaxes to |0>, that becomes maximally mixed, or that loses only its phase.
_FAULT_CHANNELS = (NoisyReset(0.0), NoisyReset(0.5), Dephasing())
# A weaker memory signal, relative to the features' variance, could be hidden by a stale gate error.
_MIN_POWER_FRACTION = 0.01
_MIN_POWER = 1e-12


class MemoryEstimate(NamedTuple):
    """The measured memory signal, as a multiple of its mean over draws of the assumed values.

    `stderr` includes the shot noise and the spread over those draws.
    """

    fraction: float
    stderr: float

    @property
    def p_value(self) -> float:
        """The probability of so low a `fraction` on a working device, or 1 from `MIN_MEMORY` on."""
        from scipy import special

        if self.fraction >= MIN_MEMORY:
            return 1.0
        return float(special.ndtr((self.fraction - 1) / max(self.stderr, _MIN_POWER)))


def simulate_memory_faults(program: Program, backend: Simulator | None = None) -> FloatArray:
    """Return the exact features of `program` with each of three faults on all hidden qubits.

    The shape is (3, rows, features). After each step, the first fault resets the hidden qubits, the
    second makes them maximally mixed, and the third dephases them. The default `backend` is
    `Simulator()`.
    """
    values = []
    for channel in _FAULT_CHANNELS:
        steps, *variant_steps = (
            tuple(_add_hidden_channel(step, channel) for step in variant)
            for variant in (program.steps, *program.variant_steps)
        )
        faulty_program = replace(program, steps=steps, variant_steps=tuple(variant_steps))
        values.append(simulate_raw_values(faulty_program, backend=backend))
    return np.array(values)


def _add_hidden_channel(step: Step, channel: NoiseChannel) -> Step:
    """Return `step` with `channel` on each hidden qubit at the end of its idle window."""
    gates = [Gate(channel, (qubit,)) for qubit in step.reservoir.hidden]
    return replace(step, idle_instructions=(*step.idle_instructions, *gates))


def estimate_memory(
    measured: FloatArray, draws: FloatArray, faults: FloatArray, shot_counts: IntArray
) -> MemoryEstimate | None:
    """Return the fraction of the memory signal in `measured`, or None if the simulation has none.

    Two signals are tested: all memory, and the part that needs the hidden qubits' phase. The result
    is that of the second only if it is the stronger evidence of a fault.

    Args:
        measured: The measured features, shape (rows, features).
        draws: The same rows and features of `simulate_draws`.
        faults: The same rows and features of `simulate_memory_faults`.
        shot_counts: The shots of each feature.
    """
    mean_values = draws.mean(axis=0)
    min_power = max(_MIN_POWER_FRACTION * len(measured) * mean_values.var(axis=0).sum(), _MIN_POWER)
    estimates = []
    for references in (faults[:2], faults):
        signal = _remove_projection(mean_values, references)
        power = (signal**2).sum()
        if power > min_power:
            shot_variance = (signal**2 * (1 - mean_values**2) / shot_counts).sum() / power**2
            draw_variance = (np.tensordot(draws, signal) / power).var()
            fraction = float((signal * measured).sum() / power)
            estimates.append(
                MemoryEstimate(fraction, float(np.sqrt(shot_variance + draw_variance)))
            )
    return min(estimates, key=lambda estimate: estimate.p_value, default=None)


def _remove_projection(values: FloatArray, references: FloatArray) -> FloatArray:
    """Return the residual of regressing each column of `values` on that column of `references`.

    The shapes are (rows, features) and (references, rows, features). The regression has an
    intercept.
    """
    residuals = values - values.mean(axis=0)
    for column, design in enumerate(references.T):
        centred_design = design - design.mean(axis=0)
        coefficients, *_ = np.linalg.lstsq(centred_design, residuals[:, column], rcond=1e-6)
        residuals[:, column] -= centred_design @ coefficients
    return residuals
