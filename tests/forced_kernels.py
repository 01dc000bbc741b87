"""Exact kernels with a chosen kind of plan, regardless of the estimated costs."""

from qrp_hw.simulation.contraction import plan_selection
from qrp_hw.simulation.contraction.fourier_basis import FourierBasis
from qrp_hw.simulation.pauli_kernel import PauliKernel
from qrp_hw.simulation.sparse_fusion import to_sparse_operators

MAX_TRANSFER_NANOSECONDS = 2e7  # a slower plan is replaced by the dense one, to keep tests quick


def force_plans(kernel, operators, plan_kind):
    """Give `kernel` "dense", "sparse" or "transfer" plans, where its networks allow them."""
    basis = FourierBasis(operators.pauli_angles, operators.step.reservoir.channels)

    def select_plan(request, dense):
        if plan_kind == "sparse":
            sparse = plan_selection.estimate_sparse_plan(request.network, request.row_count)
            assert sparse or request.network.is_complex or not request.network.nodes
            return sparse or dense
        if plan_kind == "transfer":
            transfer = plan_selection.estimate_transfer_plan(
                request, basis, MAX_TRANSFER_NANOSECONDS
            )
            return transfer or dense
        return dense

    kernel.replace_plans(select_plan)
    return kernel


def build_pauli_kernel(operators, *arguments, single_plan, plan_kind):
    """Return a `PauliKernel` with plans of `plan_kind`. Sparse plans get the sparse fusion."""
    if plan_kind == "sparse":
        operators = to_sparse_operators(operators)
    kernel = PauliKernel(operators, *arguments, single_plan=single_plan)
    return force_plans(kernel, operators, plan_kind)
