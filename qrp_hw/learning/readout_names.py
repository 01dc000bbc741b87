"""The values of the option `readout`. The CLI imports this module, so it imports no library."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

type ReadoutLike = str | BaseEstimator

DEFAULT_READOUT_NAME = "auto"
BUILTIN_NAMES = (DEFAULT_READOUT_NAME, "linear", "quadratic")
ESTIMATOR_NAMES = ("svm", "random-forest", "gradient-boosting", "nearest-neighbors", "mlp")
READOUT_NAMES = (*BUILTIN_NAMES, *ESTIMATOR_NAMES)
