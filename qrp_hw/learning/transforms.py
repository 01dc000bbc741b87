"""Invertible preprocessing of a series: logarithms, differences, outlier clipping and scaling."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from qrp_hw.exceptions import InputError
from qrp_hw.learning.model_selection import MIN_TRAINING_ROWS, Split
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.serialization import StrictModel, make_optional_field

_MAX_SEASON = 1000
# A value is an outlier if it lies outside the interval from the 5th to the 95th percentile by more
# than this multiple of that interval's width.
_OUTLIER_MARGIN = 1.5
_STEP_PATTERN = re.compile(
    r"none|(?P<flag>log|compress|clip|increment)|diff(?P<order>[123]?)"
    r"|season(?P<season>[1-9]\d{0,2})|detrend(?P<detrend>[1-9]\d{0,2})"
)


class Transform(StrictModel):
    """The preprocessing steps of a series, which are applied in the order of the attributes.

    Attributes:
        log: Whether to take logarithms of the inputs and the targets.
        compress: Whether to take logarithms of the inputs only.
        order: The number of first differences.
        season: The lag of a seasonal difference, or 0 for none.
        detrend: The number of preceding values whose mean is subtracted, or 0 for none. This
            counts as a difference, but multiplies the variance of white noise by only
            `1 + 1 / detrend`, not by 2.
        clip: Whether to clip outliers.
        increment: Whether the targets, but not the inputs, are changes from the current value.
    """

    log: bool = False
    compress: bool = False
    order: Annotated[int, Field(ge=0, le=3)] = 0
    season: Annotated[int, Field(ge=0, le=_MAX_SEASON)] = 0
    detrend: Annotated[int, Field(ge=0, le=_MAX_SEASON)] = make_optional_field(0)
    clip: bool = False
    increment: bool = make_optional_field(False)

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Parse text such as "none" or "log+diff+season12", or raise `InputError`."""
        fields: dict[str, int] = {}
        for step_name in re.split(r"[+,\s]+", str(text).strip().lower()):
            match = _STEP_PATTERN.fullmatch(step_name)
            if not match:
                raise InputError(
                    f"The transform {text!r} must be none, or join some of log, diff, diff2, "
                    "diff3, seasonN, detrendN, increment, compress and clip, as in "
                    "log+diff+season12."
                )
            field_name = match.lastgroup
            if field_name in fields:
                raise InputError(
                    f"The transform {text!r} may have only one diff, one seasonN and one detrendN. "
                    "For two or three differences, write diff2 or diff3."
                )
            if field_name == "flag":
                fields[step_name] = True
            elif field_name is not None:
                fields[field_name] = int(match[field_name] or 1)
        if "compress" in fields and set(fields) - {"compress", "clip"}:
            raise InputError(
                f"The transform {text!r} is invalid, because compress can be combined only with "
                "clip. Use log instead."
            )
        if "increment" in fields and set(fields) - {"increment", "log"}:
            raise InputError(
                f"The transform {text!r} is invalid, because increment can be combined only with "
                "log. Omit increment, or the other steps."
            )
        return cls.model_validate(fields)

    def __str__(self) -> str:
        """Return the text that `from_string` parses, such as "log+diff+season12"."""
        step_names = []
        if self.log:
            step_names.append("log")
        if self.compress:
            step_names.append("compress")
        if self.order:
            step_names.append("diff" if self.order == 1 else f"diff{self.order}")
        if self.season:
            step_names.append(f"season{self.season}")
        if self.detrend:
            step_names.append(f"detrend{self.detrend}")
        if self.clip:
            step_names.append("clip")
        if self.increment:
            step_names.append("increment")
        return "+".join(step_names) or "none"

    def describe(self) -> str:
        """Return what the steps do, such as "takes logarithms, and then clips outliers"."""
        times = {1: "", 2: " twice", 3: " three times"}.get(self.order)
        steps = [
            (self.log, "takes logarithms"),
            (self.compress, "takes logarithms of the inputs"),
            (self.order, f"subtracts the previous value{times}"),
            (self.season, f"subtracts the value from {self.season} steps earlier"),
            (self.detrend, f"subtracts the mean of the previous {self.detrend} values"),
            (self.clip, "clips outliers"),
            (self.increment, "makes the target the change from the current value"),
        ]
        return ", and then ".join(text for is_used, text in steps if is_used) or "changes nothing"

    @property
    def span(self) -> int:
        """The number of earlier values that the differences of one row depend on."""
        return self.order + self.season + self.detrend

    @property
    def step_count(self) -> int:
        """The number of preprocessing steps, in which each first difference counts as one."""
        steps = (self.log, self.compress, self.season, self.detrend, self.clip, self.increment)
        return self.order + sum(map(bool, steps))

    def remove_logs(self) -> Self:
        """Return a copy with `log` and `compress` disabled."""
        return self.model_copy(update={"log": False, "compress": False})

    def compute_filter_taps(self) -> FloatArray:
        """Return the FIR coefficients of all differences, shape (span + 1,), from lag 0."""
        taps = np.ones(1)
        for _ in range(self.order):
            taps = np.convolve(taps, [1, -1])
        if self.season:
            taps = np.convolve(taps, np.r_[1, np.zeros(self.season - 1), -1])
        if self.detrend:
            taps = np.convolve(taps, np.r_[1, np.full(self.detrend, -1 / self.detrend)])
        return taps

    def trim_split(self, split: Split) -> Split:
        """Return `split` without its first `span` training rows, which differencing consumes.

        Raises:
            InputError: If too few training rows remain before the validation rows.
        """
        remaining_count = len(split.training) - self.span - split.validation_size
        if remaining_count < MIN_TRAINING_ROWS // 3 + split.horizon:
            raise InputError(
                f"The series is too short for the transform {self}. Supply more values."
            )
        return replace(split, training=split.training[self.span :])


class Scaling(StrictModel):
    """A `Transform` with parameters fitted to training values. Each tuple has one item per column.

    Attributes:
        transform: The preprocessing steps.
        asinh_scale: The logarithm is `asinh(x / asinh_scale)`, which is also defined for x <= 0.
        low: The transformed input that is scaled to 0.
        width: The range of transformed inputs that is scaled to [0, 1].
        unit: The divisor of the transformed targets.
    """

    transform: Transform
    asinh_scale: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(alias="knee")]
    low: tuple[float, ...]
    width: tuple[Annotated[float, Field(gt=0)], ...]
    unit: tuple[Annotated[float, Field(gt=0)], ...]

    @classmethod
    def from_training_values(cls, train_values: FloatArray, transform: Transform) -> Self:
        """Fit the parameters of `transform` to `train_values`, shape (rows, columns).

        Raises:
            InputError: If the range of the transformed values overflows.
        """
        column_count = train_values.shape[1]
        ones = (1.0,) * column_count
        asinh_scales = ones
        if transform.log or transform.compress:
            asinh_scales = tuple(map(_choose_asinh_scale, train_values.T))
        unscaled = cls(
            transform=transform,
            asinh_scale=asinh_scales,
            low=(0.0,) * column_count,
            width=ones,
            unit=ones,
        )
        transformed = unscaled._apply_transform(train_values)[transform.span :]
        low, high = _choose_input_range(transformed, excludes_outliers=transform.clip)
        if not np.isfinite(high - low).all():
            raise InputError("The values span too many orders of magnitude. Rescale them.")
        # Differences that are constant up to rounding error must not be amplified into a signal.
        min_width = np.zeros(column_count)
        if transform.span:
            min_width = 1e-9 * abs(unscaled.apply_log(train_values)).max(axis=0)
        width = np.where(high - low > min_width, high - low, np.maximum(abs(high), 1))
        unit = width
        if transform.compress:
            deviations = train_values.std(axis=0)
            unit = np.where(deviations != 0, 4 * deviations, 1)
        return cls(
            transform=transform,
            asinh_scale=asinh_scales,
            low=low.tolist(),
            width=width.tolist(),
            unit=unit.tolist(),
        )

    def scale_values(self, values: FloatArray) -> FloatArray:
        """Transform `values`, shape (rows, columns), so that the padded training range is [0, 1].

        Values outside that range are clipped only if `transform.clip` is set.
        """
        normalized = self.normalize_values(values)
        return normalized.clip(0, 1) if self.transform.clip else normalized

    def normalize_values(self, values: FloatArray) -> FloatArray:
        """Transform `values` and map the training range to [0, 1], without clipping.

        The first `transform.span` rows have too few earlier values for a difference, and are 0.5.
        """
        normalized = (self._apply_transform(values) - self.low) / self.width
        normalized[: self.transform.span] = 0.5
        return normalized

    def iterate_differencing_offsets(
        self, values: FloatArray, horizon: int
    ) -> Iterator[FloatArray]:
        """Yield each row's extrapolation 1 to `horizon` steps ahead if all later differences are 0.

        A readout predicts the deviation from these offsets. They have the shape of `values`, are
        logarithms if `transform.log` is set, and are 0 if the transform has no difference. With
        `transform.increment`, they are the rows' own values.
        """
        target_transform = Transform(order=1) if self.transform.increment else self.transform
        taps = target_transform.compute_filter_taps()
        log_values = self.apply_log(values)
        # Row k expresses the value k steps before the latest as a combination of observed values.
        recent_weights = np.eye(len(taps) - 1)
        for _ in range(horizon):
            next_weights = -taps[1:] @ recent_weights
            recent_weights = np.vstack([next_weights, recent_weights])[:-1]
            yield _apply_fir_filter(log_values, next_weights)

    def encode_targets(self, values: FloatArray, horizon: int, offsets: FloatArray) -> FloatArray:
        """Return the readout's targets: the scaled deviation from `offsets` `horizon` steps ahead.

        Args:
            values: The target columns in the data's units, shape (rows, targets). They are the
                first columns of the series.
            horizon: The number of steps ahead. The last `horizon` rows of the result are NaN.
            offsets: The item of `iterate_differencing_offsets` for `horizon`.
        """
        target_count = values.shape[-1]
        deviations = self.apply_log(shift_ahead(values, horizon)) - offsets
        if self.transform.clip and not self.transform.compress:
            # Clipping the targets too keeps outliers from dominating the fit.
            gain = _compute_step_response(self.transform.compute_filter_taps(), horizon)
            low = np.array(self.low[:target_count])
            high = low + self.width[:target_count]
            deviations = deviations.clip(gain * low, gain * high)
        return deviations / self.unit[:target_count]

    def decode_targets(self, outputs: FloatArray, offsets: FloatArray) -> FloatArray:
        """Convert a readout's `outputs` to the data's units. This inverts `encode_targets`.

        `offsets` are the values extrapolated from earlier rows, to which the unscaled `outputs` are
        added. Both have shape (rows, targets).
        """
        target_count = outputs.shape[-1]
        values = offsets + outputs * self.unit[:target_count]
        if self.transform.log:
            return np.sinh(values.clip(-100, 100)) * self.asinh_scale[:target_count]
        return values

    def compute_targets_and_offsets(
        self, values: FloatArray, horizon: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the regression targets for predicting `values` `horizon` steps ahead, and offsets.

        The offsets extrapolate each row as if all later differences were 0, and the targets are the
        scaled deviations from them. Both have the shape of `values`, (rows, targets).
        """
        [offsets] = deque(self.iterate_differencing_offsets(values, horizon), maxlen=1)
        return self.encode_targets(values, horizon, offsets), offsets

    def apply_log(self, values: FloatArray) -> FloatArray:
        """Return the asinh logarithm of `values` if `transform.log` is set, and else `values`."""
        if not self.transform.log:
            return values
        return np.arcsinh(values / self.asinh_scale[: values.shape[-1]])

    def _apply_transform(self, values: FloatArray) -> FloatArray:
        """Apply the logarithm and the differences to the inputs `values`, without scaling."""
        if self.transform.compress:
            log_values = np.arcsinh(values / self.asinh_scale)
        else:
            log_values = self.apply_log(values)
        return _apply_fir_filter(log_values, self.transform.compute_filter_taps())


def _choose_input_range(
    values: FloatArray, *, excludes_outliers: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bound of each column of `values`, with a margin for later rows.

    If `excludes_outliers` is set, a bound lies at most 1.5 times the range between the 5th and 95th
    percentiles outside that range.
    """
    # Later values are more likely to exceed the range of a short sample.
    margin_fraction = min(0.3, 3 / np.sqrt(_round_to_power_of_two(len(values))))
    margin = margin_fraction * np.ptp(values, axis=0)
    low = values.min(axis=0) - margin
    high = values.max(axis=0) + margin
    if excludes_outliers:
        lower_quantile, upper_quantile = np.quantile(values, [0.05, 0.95], axis=0)
        quantile_range = upper_quantile - lower_quantile
        outlier_margin = np.where(quantile_range > 0, _OUTLIER_MARGIN * quantile_range, np.inf)
        low = np.maximum(low, lower_quantile - outlier_margin)
        high = np.minimum(high, upper_quantile + outlier_margin)
    return low, high


def _choose_asinh_scale(values: FloatArray) -> float:
    """Return the scale at which `asinh(values / scale)` changes from linear to logarithmic.

    It is about a quarter of the minimum if all values are positive, and otherwise about the 20th
    percentile of the nonzero magnitudes.
    """
    magnitudes = abs(values[values != 0]) if values.any() else np.ones(1)
    scale = magnitudes.min() / 4 if values.min() > 0 else np.quantile(magnitudes, 0.2)
    return _round_to_power_of_two(scale)


def _round_to_power_of_two(value: float) -> float:
    """Return the power of two that is nearest to `value` on a logarithmic scale.

    Rounded parameters rarely change when a series is extended, so its stored shots stay valid.
    """
    return float(2 ** np.round(np.log2(value)))


def shift_ahead(values: FloatArray, steps: int) -> FloatArray:
    """Return an array whose row t is `values[t + steps]`, with NaN in the last `steps` rows."""
    return np.vstack([values[steps:], np.full((steps, values.shape[1]), np.nan)])


def _compute_step_response(taps: FloatArray, horizon: int) -> float:
    """Return a series' value after `horizon` steps from 0, if its filter `taps` always give 1."""
    order = len(taps) - 1
    values = np.zeros(order + horizon)
    for step in range(horizon):
        values[order + step] = 1 - taps[:0:-1] @ values[step : order + step]
    return float(values[-1])


def _apply_fir_filter(values: FloatArray, taps: FloatArray) -> FloatArray:
    """Return the sum of `taps[lag] * values[t - lag]` in each row t, clamping t - lag to 0."""
    rows = np.arange(len(values))
    filtered = np.zeros(values.shape)
    for lag in np.flatnonzero(taps):
        filtered += taps[lag] * values[np.maximum(rows - lag, 0)]
    return filtered
