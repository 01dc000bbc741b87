"""Plan the simulations of an ensemble's draws, with one shared plan for a repeated reservoir.

Planning a deep step under a device's noise takes as long as simulating a thousand rows, and one
draw usually has only a few dozen rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

from qrp_hw.analysis.input_sampling import concatenate_inputs
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import ValueJob, split_value_job

type JobPlanner = Callable[[Reservoir, Inputs], ValueJob]

_MAX_SHARED_QUBITS = 8  # A wider reservoir takes longer to simulate than to plan.
_MAX_BATCH_VALUES = 2**20  # The number of input values that are planned together.


class Draw(NamedTuple):
    """One sample of an ensemble.

    Attributes:
        reservoir: The reservoir that was drawn.
        inputs: Its input series.
        rng_state: The state of the `RandomState` from which its initial states are drawn.
    """

    reservoir: Reservoir
    inputs: Inputs
    rng_state: dict[str, Any]


def iter_shared_jobs(draws: Iterator[Draw], plan: JobPlanner) -> Iterator[tuple[Draw, ValueJob]]:
    """Yield each of `draws` in order, with the job that computes its values.

    The inputs of all draws must have the same shape. `plan` is called once for the draws of a batch
    that have the same reservoir.
    """
    first_draw = next(draws)
    batch_size = max(1, _MAX_BATCH_VALUES // max(1, first_draw.inputs.data.size))
    for batch in batched(chain([first_draw], draws), batch_size, strict=False):
        inputs_by_reservoir = defaultdict(list)
        for draw in batch:
            inputs_by_reservoir[draw.reservoir].append(draw.inputs)
        jobs_by_reservoir = {
            reservoir: iter(_plan_reservoir_jobs(reservoir, inputs, plan))
            for reservoir, inputs in inputs_by_reservoir.items()
        }
        for draw in batch:
            yield draw, next(jobs_by_reservoir[draw.reservoir])


def _plan_reservoir_jobs(
    reservoir: Reservoir, inputs: Sequence[Inputs], plan: JobPlanner
) -> Iterable[ValueJob]:
    """Return a job for each of `inputs`. Those of a small `reservoir` share their kernels."""
    if len(inputs) > 1 and reservoir.n_qubits <= _MAX_SHARED_QUBITS:
        joint_job = plan(reservoir, concatenate_inputs(inputs))
        if jobs := split_value_job(joint_job, len(inputs)):
            return jobs
    return (plan(reservoir, item) for item in inputs)
