"""Approximate the reset memory of quantum inputs that are too wide for its exact values.

The exact simulation keeps each last outcome, which doubles the input's node for every accessible
qubit. The approximation replaces each last outcome by an independent fair bit.
"""

from dataclasses import replace

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import StateDependentReset
from qrp_hw.reservoirs.gates import Gate


def average_reset_memory(step: Step, series_length: int) -> Step:
    """Return `step` with resets that have the mean error of a last outcome of 0 and one of 1.

    `step` must have quantum inputs. The first row of each series of
    `series_length` rows has no last outcome, so its resets keep their error.
    """
    accessible = set(step.reservoir.accessible)
    reset_noise = tuple(gate for gate in step.post_reset_noise if accessible >= {*gate.qubits})
    hidden_noise = tuple(gate for gate in step.post_reset_noise if not accessible >= {*gate.qubits})
    carried_errors = tuple(
        Gate(StateDependentReset(memory / 2, 1.0), (qubit,))
        for qubit, memory in step.reset_memory.items()
    )
    preparations = tuple(
        None  # an explicit state does not depend on the reset
        if gates is None
        else (carried_errors if row % series_length else ()) + reset_noise + gates
        for row, gates in enumerate(step.preparations)
    )
    return replace(step, reset_memory={}, post_reset_noise=hidden_noise, preparations=preparations)
