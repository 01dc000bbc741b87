"""Convert the shots that a caller requests to the shots that each circuit takes.

The requested `shots` apply to each input row. They are divided among the copies of a reservoir,
the randomised bases and the twirling instances, which gives `shots_per_circuit`. The number of
shots behind an estimate, `Features.counts`, is the sum over the circuits that measure it.
"""

from qrp_hw.mitigation.options import Mitigation


def compute_shot_divisor(copies: int, shadows: int | None, mitigation: Mitigation) -> int:
    """Return the number by which the requested shots are divided to give the shots per circuit.

    It is the product of the parallel `copies` of each reservoir, the number of randomised bases
    `shadows` (None counts as 1), and the twirled or folded circuits per noise scale.
    """
    return copies * (shadows or 1) * mitigation.instance_count


def divide_shots(requested_shots: int | None, shot_divisor: int) -> int:
    """Return `ceil(requested_shots / shot_divisor)`, or 0 for None, which means exact values."""
    if requested_shots is None:
        return 0
    return -(-requested_shots // shot_divisor)
