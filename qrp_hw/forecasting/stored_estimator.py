"""The stored form of a fitted scikit-learn readout: its arguments and its training data.

Loading fits the estimator again. Fitted attributes are not stored, because those of trees and
neighbour indices are offsets that compiled code reads without bounds checks.
"""

import io
import logging
from base64 import b64decode, b64encode
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import Field, JsonValue

from qrp_hw.exceptions import InputError
from qrp_hw.learning.readout import FittedReadout, LagGrid, Readout
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.serialization import StrictModel

if TYPE_CHECKING:
    from qrp_hw.learning.estimator_readout import FittedEstimator

_CHECKED_ROW_COUNT = 100
_REFIT_TOLERANCE = 1e-6  # in scaled units, where the targets span about 1
log = logging.getLogger("qrp_hw")


class EstimatorRecord(StrictModel):
    """An unfitted scikit-learn estimator.

    Attributes:
        description: Its `repr` on one line.
        definition: The result of `encode_estimator`, or None if it cannot be saved.
        obstacle: Why it cannot be saved, if `definition` is None.
    """

    description: str
    definition: JsonValue = None
    obstacle: str = ""

    def require_savable(self, remedy: str) -> None:
        """Raise `InputError`, ending with `remedy`, if there is no `definition`."""
        if self.definition is None:
            raise InputError(
                f"The readout {self.description} cannot be saved without pickle, because "
                f"{self.obstacle}. {remedy}"
            )


def build_estimator_record(readout: Readout) -> EstimatorRecord | None:
    """Return the record of the scikit-learn estimator in `readout`, or None if it has none."""
    estimator = getattr(readout, "estimator", None)
    if estimator is None:
        return None
    from qrp_hw.learning.estimator_codec import encode_estimator

    try:
        definition = encode_estimator(estimator)
    except InputError as error:
        return EstimatorRecord(description=readout.description, obstacle=str(error))
    return EstimatorRecord(description=readout.description, definition=definition)


class StoredEstimator(EstimatorRecord):
    """An estimator with the data of its final fit.

    Attributes:
        classes: The task's classes, or empty for regression.
        lags: The number of earlier feature rows that a prediction uses.
        steps: The row count of each series in the training features.
        feature_count: The number of features in a row.
        output_count: The number of target columns.
        arrays: A Base64 `.npz` file with `features`, `targets`, the training `rows`, the `outputs`
            of the last 100 of them and, with the eigentask filter, its `projection`.
    """

    classes: tuple[float | str, ...]
    lags: Annotated[int, Field(ge=0)]
    steps: Annotated[int, Field(ge=1)]
    feature_count: int
    output_count: int
    arrays: Annotated[str, Field(repr=False)]

    @classmethod
    def from_fit(
        cls,
        fitted: FittedReadout,
        features: FloatArray,
        targets: FloatArray,
        rows: IntArray,
        steps: int,
        projection: FloatArray | None,
    ) -> Self:
        """Record `fitted`, the result of `fit(features, targets, rows, steps)`.

        `projection` is the matrix that maps the reservoirs' features to `features`, or None.
        """
        from qrp_hw.learning.estimator_readout import FittedEstimator

        if not isinstance(fitted, FittedEstimator):
            raise TypeError(f"A Model has no stored form for a {type(fitted).__name__}.")
        record = build_estimator_record(fitted.readout)
        assert record
        outputs = fitted.predict(features, rows[-_CHECKED_ROW_COUNT:], steps)
        arrays: dict[str, AnyArray] = {"features": features, "targets": targets, "rows": rows}
        if projection is not None:
            arrays["projection"] = projection
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, outputs=outputs, **arrays)
        stored = cls(
            **dict(record),
            classes=fitted.readout.classes,
            lags=fitted.lags,
            steps=steps,
            feature_count=features.shape[1] if projection is None else len(projection),
            output_count=fitted.output_count,
            arrays=b64encode(buffer.getvalue()).decode(),
        )
        vars(stored)["fitted"] = replace(fitted, projection=projection)  # fills the cached property
        return stored

    @cached_property
    def fitted(self) -> FittedEstimator:
        """The estimator, fitted to the stored data.

        A fit that differs from the saved one, as with another scikit-learn release, is logged.

        Raises:
            InputError: The stored estimator or arrays are invalid.
        """
        from qrp_hw.learning.estimator_codec import decode_estimator
        from qrp_hw.learning.estimator_readout import EstimatorReadout

        readout = EstimatorReadout(
            estimator=decode_estimator(self.definition),
            classes=self.classes,
            best_lags=LagGrid([self.lags]),
        )
        try:
            arrays = dict(np.load(io.BytesIO(b64decode(self.arrays)), allow_pickle=False))
            features = arrays["features"]
            rows = arrays["rows"]
            design_bytes = features[0].nbytes * len(rows) * (self.lags + 1)
            require_memory(design_bytes, f"Its {self.lags:,} lags", "Train it with fewer lags.")
            fitted = readout.fit(features, arrays["targets"], rows, self.steps)
            outputs = fitted.predict(features, rows[-_CHECKED_ROW_COUNT:], self.steps)
            difference = np.abs(outputs - arrays["outputs"]).max()
        except (BadZipFile, EOFError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"The model's readout cannot be fitted again: {error}") from None
        if difference > _REFIT_TOLERANCE:
            log.warning(
                "The refitted readout differs from the saved one by up to %.2g, where the targets "
                "span about 1. Use the scikit-learn release that trained it, and set every "
                "random_state.",
                difference,
            )
        return replace(fitted, projection=arrays.get("projection"))
