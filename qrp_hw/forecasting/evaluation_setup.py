"""The data, split and readout with which any features are scored."""

from dataclasses import dataclass, replace

from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.automatic_readout import AUTOMATIC_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout import LagGrid, Readout, list_lag_candidates
from qrp_hw.learning.readout_evaluation import ReadoutEvaluation, evaluate_readout
from qrp_hw.utils.array_types import FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EvaluationSetup:
    """The part of a forecast that does not depend on what produces its features.

    Attributes:
        options: The caller's options, with a task's default `lags` filled in.
        problem: The data with its split and transform.
        readout: The readout of the features, the controls and the baselines.
        lag_grid: The lag counts that the features' readout compares.
    """

    options: ForecastOptions
    problem: PreparedDataset
    readout: Readout = AUTOMATIC_READOUT
    lag_grid: LagGrid

    def evaluate_readout(
        self, features: FloatArray, lag_grid: LagGrid | None = None, split: Split | None = None
    ) -> ReadoutEvaluation:
        """Select the readout's hyperparameters for `features`, and return its evaluation.

        Args:
            features: Shape (steps, features) or (series, steps, features).
            lag_grid: The lag counts to compare. The default is `self.lag_grid`.
            split: The training and test rows. The default is the split of `self.problem`.
        """
        problem = self.problem if split is None else replace(self.problem, split=split)
        return evaluate_readout(problem, features, self.readout, lag_grid or self.lag_grid)


def build_lag_grid(
    problem: PreparedDataset,
    feature_count: int,
    requested_lags: int | None,
    hinted_lags: int | None = None,
) -> LagGrid:
    """Return the numbers of earlier feature rows that the readout compares by validation.

    `requested_lags`, the option `lags`, overrides the `hinted_lags` of a spec. The grid also has
    lag counts for a regression on the inputs as estimated from the features, if there are classical
    input channels, at most `feature_count` of them, and a target for each step, and `hinted_lags`
    is not 0.
    """
    split = problem.split
    if hinted_lags is not None:
        hinted_lags = min(hinted_lags, split.max_lags)
    full_lags = hinted_lags if requested_lags is None else requested_lags
    full = list_lag_candidates(feature_count, split, full_lags)

    channel_count = problem.inputs.values.shape[1]
    is_decodable = 0 < channel_count <= feature_count and split.lengths is None
    if not is_decodable or hinted_lags == 0:
        return LagGrid(full)
    return LagGrid(full, list_lag_candidates(channel_count, split, requested_lags))
