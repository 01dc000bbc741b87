"""The linear readout: ridge regression on lagged features.

It has up to two parts. The *full* part is a ridge regression on every feature. The *decoded* part
first estimates each step's input from that step's features, and then regresses on many lags of
that estimate. It needs far fewer training rows, which suits short and noisy series.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, override

import numpy as np

from qrp_hw.learning.fit_cache import FitCache
from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.readout import NO_LAGS, LagGrid, Readout
from qrp_hw.learning.ridge import (
    PENALTIES,
    LinearModel,
    RidgeCandidate,
    RidgeValidation,
    fit_ridge,
    validate_ridge,
)
from qrp_hw.utils.array_types import FloatArray, IntArray

# The full part is selected only if `mse * (1 + _SELECTION_MARGIN / sqrt(validation rows))` is
# below the MSE of the decoded part alone.
_SELECTION_MARGIN = 2.0


class RidgeSetting(NamedTuple):
    """The hyperparameters of one ridge regression. `penalty` is one of `PENALTIES`."""

    lags: int
    penalty: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearReadout(Readout):
    """Ridge regression with lags and penalties selected on validation rows.

    Attributes:
        full: The setting of the full part, or None if there is none. If there is a decoded part,
            the full part fits its residuals.
        decoded: The setting of the decoded part, or None if there is none.
        decoder: The map from features to estimated inputs, shape (features, input channels).
        fit_cache: The fits of the full part to the folds, if it stands alone.
    """

    full: RidgeSetting | None = None
    decoded: RidgeSetting | None = None
    decoder: FloatArray | None = None
    fit_cache: FitCache[LinearModel] | None = field(default=None, repr=False)

    @property
    @override
    def lags(self) -> int:
        """The number of earlier feature rows that a prediction uses, in either regression."""
        return max(part.lags for part in (self.full, self.decoded) if part)

    @property
    @override
    def uses_all_features(self) -> bool:
        """Whether the features are regressed on directly, and not only on estimated inputs."""
        return self.full is not None

    @override
    def select_hyperparameters(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        split: Split,
        lag_grid: LagGrid,
        inputs: FloatArray | None = None,
    ) -> Self:
        """Return a copy with the ridge settings that have the lowest error on the validation folds.

        It always tries a regression of `targets` on lagged `features` (`full`). It also tries one
        on lagged estimates of the inputs (`decoded`), and the sum of both, if `inputs` is passed,
        `lag_grid.decoded` has a nonzero count and the features predict the inputs.

        Args:
            features: Shape (rows, features), in time order.
            targets: Shape (rows, targets).
            split: The training rows and their validation folds.
            lag_grid: For each regression, the numbers of earlier rows to compare.
            inputs: The scaled reservoir inputs, shape (rows, channels), or None.
        """
        if inputs is not None and any(lag_grid.decoded):
            input_readout = self.select_hyperparameters(features, inputs, split, NO_LAGS)
            # The largest penalty means that the features do not predict the inputs. Such a decoder
            # only memorises its training rows, which would bias the validation.
            if input_readout.full != RidgeSetting(0, PENALTIES[0]):
                decoder = input_readout.fit(features, inputs, split.training, split.steps).weights[
                    0
                ]
                return self._select_parts(features, targets, split, lag_grid, decoder)
        validation = _validate_lag_counts(features, targets, split, lag_grid.full)
        full, error = _select_setting(validation.errors, lag_grid.full, split)
        fold_models = validation.list_fold_models(
            list(lag_grid.full).index(full.lags), PENALTIES.tolist().index(full.penalty)
        )
        fits = zip(validation.fold_rows, fold_models, strict=True)
        return type(self)(
            full=full,
            validation_error=error,
            best_lags=LagGrid([full.lags]),
            fit_cache=FitCache(features, targets, (full, split.steps), fits),
        )

    @override
    def fit(
        self, features: FeatureMatrix, targets: FloatArray, rows: IntArray, steps: int
    ) -> LinearModel:
        """Fit the ridge regressions that `select_hyperparameters` chose, as one linear model.

        If `decoded` is set, `targets` are first regressed on the estimated inputs,
        `features @ decoder`. If `full` is set, what remains is regressed on `features`.

        Args:
            features: Shape (rows, features), in time order, with series concatenated.
            targets: Shape (rows, targets).
            rows: The indices of the rows to train on.
            steps: The length of each series. Lags do not cross from one series to another.
        """
        if self.decoded is None or self.decoder is None:
            assert self.full, "select_hyperparameters must precede fit"
            key = (self.full, steps)
            cached = self.fit_cache and self.fit_cache.find_model(features, targets, key, rows)
            return cached or fit_ridge(features, targets, rows, steps, *self.full)
        estimated_inputs = features @ self.decoder
        decoded_part = fit_ridge(estimated_inputs, targets, rows, steps, *self.decoded)
        model = decoded_part.prepend_projection(self.decoder)
        if self.full:
            residuals = _compute_residuals(decoded_part, estimated_inputs, targets, rows, steps)
            model += fit_ridge(features, residuals, rows, steps, *self.full)
        return model

    def _select_parts(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        split: Split,
        lag_grid: LagGrid,
        decoder: FloatArray,
    ) -> Self:
        """Return the best of three tuned readouts, by their error on the folds of `split`.

        They regress `targets` on the estimated inputs `features @ decoder`, on `features`, or on
        both in turn. The first needs the fewest weights, and is kept unless another is better by a
        margin. `decoder` has shape (features, input channels), and `lag_grid` has the numbers of
        earlier rows to compare.
        """
        rows = split.training
        steps = split.steps
        estimated_inputs = features @ decoder
        decoded = self.select_hyperparameters(
            estimated_inputs, targets, split, LagGrid(lag_grid.decoded)
        )
        decoded_part = decoded.fit(estimated_inputs, targets, rows, steps)
        residuals = _compute_residuals(decoded_part, estimated_inputs, targets, rows, steps)

        all_targets = np.hstack([targets, residuals])
        errors = _validate_lag_counts(features, all_targets, split, lag_grid.full).errors
        target_errors, residual_errors = np.split(errors, 2, axis=-1)
        full_setting, full_error = _select_setting(target_errors, lag_grid.full, split)
        residual_setting, residual_error = _select_setting(residual_errors, lag_grid.full, split)
        # The residuals are in-sample, so only their error relative to that of the largest penalty
        # is comparable with a validation error.
        remaining_fraction = residual_error / max(residual_errors[0, 0].mean(), 1e-300)

        best_lags = LagGrid([full_setting.lags], [decoded.lags])
        full_only = type(self)(full=full_setting, validation_error=full_error, best_lags=best_lags)
        decoded_only = replace(
            decoded, full=None, decoded=decoded.full, decoder=decoder, best_lags=best_lags
        )
        combined_error = decoded.validation_error * remaining_fraction
        combined = replace(decoded_only, full=residual_setting, validation_error=combined_error)
        best = min(full_only, combined, key=lambda readout: readout.validation_error)
        margin = 1 + _SELECTION_MARGIN / np.sqrt(split.validation_size)
        if margin * best.validation_error < decoded_only.validation_error:
            return best
        return decoded_only


LINEAR_READOUT = LinearReadout()


def _validate_lag_counts(
    features: FeatureMatrix, targets: FloatArray, split: Split, lag_counts: Sequence[int]
) -> RidgeValidation:
    """Return the result of `validate_ridge` with one candidate for each of `lag_counts`."""
    candidates = [RidgeCandidate(features.shape[1] * (lags + 1)) for lags in lag_counts]
    return validate_ridge(features, targets, split, candidates)


def _select_setting(
    errors: FloatArray, lags: Sequence[int], split: Split
) -> tuple[RidgeSetting, float]:
    """Return the lag count and ridge penalty with the lowest validation MSE, and that MSE.

    `errors` has shape (`lags`, `PENALTIES`, targets). The first setting has the largest penalty and
    predicts the mean. It is kept unless another is better by a margin, which shrinks with the
    number of validation rows in `split`.
    """
    mean_errors = errors.mean(axis=-1)
    margin = 1 + _SELECTION_MARGIN / 2 / np.sqrt(split.validation_size)
    flat_index = 0 if mean_errors[0, 0] <= margin * mean_errors.min() else int(mean_errors.argmin())
    lag_index, penalty_index = divmod(flat_index, len(PENALTIES))
    setting = RidgeSetting(lags[lag_index], float(PENALTIES[penalty_index]))
    return setting, float(mean_errors[lag_index, penalty_index])


def _compute_residuals(
    model: LinearModel, features: FloatArray, targets: FloatArray, rows: IntArray, steps: int
) -> FloatArray:
    """Return `targets` minus the outputs of `model` in `rows`, and 0 in all other rows.

    `model` predicts from `features`, which concatenates series of `steps` rows each.
    """
    residuals = np.zeros(targets.shape)
    residuals[rows] = targets[rows] - model.predict(features, rows, steps)
    return residuals
