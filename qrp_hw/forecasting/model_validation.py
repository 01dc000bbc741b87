"""Check that the fields of a stored `Preprocessor` agree with each other."""

from qrp_hw.learning.preprocessing import Preprocessor


def validate_preprocessor(preprocessor: Preprocessor) -> None:
    """Raise `ValueError` if the scales or classes do not match the columns, targets and horizon."""
    scaling = preprocessor.scaling
    column_count = len(preprocessor.columns)
    target_count = len(preprocessor.targets)
    if scaling is not None:
        parameters = (scaling.asinh_scale, scaling.low, scaling.width, scaling.unit)
        if any(len(values) != column_count for values in parameters):
            raise ValueError(f"its scaling needs one value for each of its {column_count} columns")
    if preprocessor.horizon:
        if scaling is None or preprocessor.classes or target_count > column_count:
            raise ValueError(
                "a model with a horizon needs a scaling, no classes, and targets among its columns"
            )
    elif not preprocessor.classes and len(preprocessor.target_scales) != target_count:
        raise ValueError(f"it needs one scale for each of its {target_count} targets")
