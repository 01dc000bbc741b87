"""Steps that reset every hidden qubit, as those of the control "no_memory" do.

Such a step carries no quantum state. On a device it still carries classical bits, because the
result of a reset depends slightly on whether the qubit was in |0> or in |1>.
"""

from typing import NamedTuple

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import NoisyReset, StateDependentReset


class HiddenReset(NamedTuple):
    """The probabilities that the reset of a hidden qubit leaves |1>, from |0> and from |1>."""

    error_from_0: float
    error_from_1: float

    @property
    def memory(self) -> float:
        """The total variation distance between the results from |0> and from |1>."""
        return abs(self.error_from_1 - self.error_from_0)

    @property
    def carry_probability(self) -> float:
        """The least probability with which |1> must be reset otherwise than |0> is."""
        if self.error_from_1 >= self.error_from_0:
            return self.memory and self.memory / (1 - self.error_from_0)
        return self.memory / self.error_from_0


def find_hidden_resets(step: Step) -> dict[int, HiddenReset] | None:
    """Return the reset with which `step` begins on each hidden qubit, or None if one has none."""
    resets = {}
    for qubit in step.reservoir.hidden:
        operations = (gate.operation for gate in step.post_reset_noise if qubit in gate.qubits)
        match next(operations, None):
            case NoisyReset(error=error):
                resets[qubit] = HiddenReset(error, error)
            case StateDependentReset(error_from_0=error_from_0, error_from_1=error_from_1):
                resets[qubit] = HiddenReset(error_from_0, error_from_1)
            case _:
                return None
    return resets
