"""The value types of `summary.json`, and of the data and options in `forecast.json`.

These schemas ignore unknown keys. `Series`, `Task` and `build_experiment` check the values' ranges.
A field's default only makes its key optional: `parse_content` never inserts it.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from qrp_hw.utils.json_types import JsonObject


class _ContentSchema(BaseModel):
    """Base class of the schemas, whose numbers are finite."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    @classmethod
    def parse_content(cls, content: JsonObject) -> JsonObject:
        """Return `content`, with the value of each declared key converted to the declared type.

        Raises:
            ValidationError: A required key is missing, or a value cannot be converted.
        """
        parsed = cls.model_validate(content)
        return content | {key: getattr(parsed, key) for key in parsed.model_fields_set}


class SeriesSchema(_ContentSchema):
    """The `series` of a `forecast.json`. Its keys are the attributes of `Series`."""

    values: list[float] | list[list[float]]
    name: str
    times: list[str] | None
    notes: list[str]
    columns: list[str]
    n_targets: Annotated[int, Field(ge=1)]
    named: bool
    observed: list[bool] | list[list[bool]] | None = None
    lyapunov_time: float | None = None

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        """Raise `ValueError` unless `times`, `columns` and `observed` match `values`."""
        shape = np.shape(self.values)
        column_count = shape[1] if len(shape) == 2 else 1
        if len(self.columns) != column_count or self.n_targets > column_count:
            raise ValueError("columns and n_targets do not match the shape of values")
        if self.times is not None and len(self.times) != shape[0]:
            raise ValueError("times and values differ in length")
        if self.observed is not None and np.shape(self.observed) != shape:
            raise ValueError("observed and values differ in shape")
        return self


class TaskSchema(_ContentSchema):
    """The `task` of a `forecast.json`: the arguments of `Task`, with a list for each sequence."""

    inputs: Annotated[list[list[object]], Field(min_length=1)]
    targets: Annotated[list[list[object]], Field(min_length=1)]
    metric: str
    name: str
    columns: list[str]
    target_names: list[str]
    ordered: bool
    horizon: int
    notes: list[str]
    quantum: bool
    several: bool


class OptionsSchema(_ContentSchema):
    """The `options` of a `forecast.json`. An absent key has the default of `ForecastOptions`."""

    shots: int | None = None
    seed: int = 0
    horizon: int | None = None
    test_fraction: float | None = None
    lags: int | None = None
    transform: str | None = None
    bases: str | None = None
    readout: str | None = None
    closed_loop: bool | None = None
    count: int | None = None
    train: int | None = None
    eigentasks: bool = False
    coverage: float = 0.0
    mitigation: list[str] = []


class SummarySchema(_ContentSchema):
    """The keys of a `summary.json` that are needed to recompute its forecast."""

    run: str | None = None
    controls: list[str] = []
    origins: dict[str, str]
    limits: dict[str, int | None] | None = None  # None for supplied features
    rep_delay: float | None = None
