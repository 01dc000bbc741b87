"""The contraction that gives each input row's quantum instrument, in single precision."""

from collections.abc import Sequence

import numpy as np

from qrp_hw.simulation.contraction.cost_model import partition_network
from qrp_hw.simulation.contraction.network import Network
from qrp_hw.simulation.contraction.plan import ContractionPlan
from qrp_hw.simulation.kernel_types import RealArray
from qrp_hw.simulation.step_operators import StepOperators

# The plan assumes this row count. With the true one, the rounding would depend on the inputs.
_PLANNED_ROW_COUNT = 3000
PROBABILITY_ROWS = np.array([[0.5, 0.5], [0.5, -0.5]])  # from (I, Z) to the outcomes 0 and 1


class InstrumentPlan:
    """Contracts the open network of a step for any of its input rows.

    Args:
        operators: The step and its inputs.
        network: An open network of `operators.pauli_maps`.
        output_wires: The axes of the result. The last has stride 1.

    Attributes:
        row_nanoseconds: The estimated time for one input row.
        memory_bytes: The estimated peak memory, excluding the results.
    """

    def __init__(
        self, operators: StepOperators, network: Network, output_wires: Sequence[int]
    ) -> None:
        """Partition `network` and estimate its cost. Nothing is allocated yet."""
        self._operators = operators
        self._network = network
        self._output_wires = list(output_wires)
        self._partition = partition_network(network, _PLANNED_ROW_COUNT, itemsize=4)
        total_nanoseconds = self._partition.estimate_nanoseconds(_PLANNED_ROW_COUNT)
        self.row_nanoseconds = total_nanoseconds / _PLANNED_ROW_COUNT
        self.memory_bytes = self._partition.estimate_bytes(4)

    def build_tables(self) -> None:
        """Fuse the gates and evaluate the input coefficients. Call it once, first."""
        self._plan = ContractionPlan(self._network, self._partition, np.float32, self._output_wires)
        self._plan.build_tables([])
        self._input_coefficients = self._operators.pauli_coefficients.astype(np.float32)

    def allocate_instruments(self, row_count: int) -> RealArray:
        """Return uninitialised space for the flattened results of `row_count` input rows."""
        return self._plan.allocate_tensors(row_count)

    def compute_instruments(self, rows: range, out: RealArray) -> None:
        """Write the result for each of the input `rows` to consecutive rows of `out`."""
        input_rows = np.arange(rows.start, rows.stop)
        self._plan.compute_tensors(self._input_coefficients, input_rows, out)
