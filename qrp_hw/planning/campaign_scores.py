"""Predict the test score of each run of a campaign."""

from collections.abc import Hashable

from qrp_hw.backends.simulator import Simulator
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.learning.metrics import Score
from qrp_hw.planning.error_model import ErrorCostModel
from qrp_hw.planning.known_sizes import KnownSizes


class ScorePredictor:
    """Predicts scores on one device, and reuses the simulated runs for other shot counts.

    Args:
        known_sizes: What a store remembers about the device's limits.
    """

    def __init__(self, known_sizes: KnownSizes) -> None:
        self._known_sizes = known_sizes
        self._models: dict[Hashable, ErrorCostModel] = {}

    def predict_score(
        self, key: Hashable, experiment: Experiment, backend: Simulator, control: str | None
    ) -> Score:
        """Return the expected test score, with its spread between runs as the standard error.

        Args:
            key: Equal for calls whose `experiment` and `backend` differ only in the shots.
            experiment: The forecast, with its shots.
            backend: The simulator of the device.
            control: The name of a control, or None for the reservoirs.

        Raises:
            InputError: `ErrorCostModel` cannot simulate the forecast.
        """
        if key not in self._models:
            model = ErrorCostModel(experiment, backend, known_sizes=self._known_sizes)
            self._models = {key: model}  # releases the simulated runs of the previous key
        shots = experiment.request.shots
        assert shots is not None
        error, spread = self._models[key].estimate_test_error(shots, control)
        return experiment.problem.metric.to_score(Score(error, spread))
