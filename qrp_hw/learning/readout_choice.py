"""Convert the option `readout`, a name or a scikit-learn estimator, to a `Readout`."""

from typing import TYPE_CHECKING

from qrp_hw.exceptions import InputError
from qrp_hw.learning.automatic_readout import AUTOMATIC_READOUT
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.learning.quadratic_readout import QUADRATIC_READOUT
from qrp_hw.learning.readout import Readout
from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME, READOUT_NAMES, ReadoutLike
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_choice

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

BUILTIN_READOUTS: dict[str, Readout] = {
    "auto": AUTOMATIC_READOUT,
    "linear": LINEAR_READOUT,
    "quadratic": QUADRATIC_READOUT,
}
_SVR_EPSILON = 0.01  # scaled targets span about 1, of which scikit-learn's default ignores 10%


def resolve_readout(readout: ReadoutLike | None, preprocessor: Preprocessor) -> Readout:
    """Return the `Readout` for the targets of `preprocessor`. None means "auto".

    An estimator is cloned, and each `random_state` of None becomes 0 for reproducibility.

    Raises:
        InputError: `readout` is an unknown name, is no regressor or classifier, or is a classifier
            although the targets are not classes.
    """
    option_name = format_option("readout")
    if readout is None:
        readout = DEFAULT_READOUT_NAME
    if isinstance(readout, str):
        validate_choice(option_name, readout, READOUT_NAMES)
        if readout in BUILTIN_READOUTS:
            return BUILTIN_READOUTS[readout]
        has_classes = bool(preprocessor.classes) and not preprocessor.ordered
        readout = _build_named_estimator(readout, has_classes=has_classes)

    from sklearn.base import clone, is_classifier, is_clusterer

    from qrp_hw.learning.estimator_readout import EstimatorReadout

    try:
        estimator = clone(readout)
        is_supervised = hasattr(estimator, "predict") and not is_clusterer(estimator)
    except AttributeError, RuntimeError, TypeError:
        is_supervised = False
    if not is_supervised:
        raise InputError(
            f"{option_name} must be one of {', '.join(READOUT_NAMES)}, or an instance of a "
            f"scikit-learn regressor or classifier, not {readout!r}."
        )
    if is_classifier(estimator) and not preprocessor.classes:
        raise InputError(
            f"{option_name} is a classifier, but the targets are not classes. Give a regressor, "
            'or a Task with metric="error_rate".'
        )
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{name: 0})
    return EstimatorReadout(estimator=estimator, classes=preprocessor.classes)


def _build_named_estimator(name: str, *, has_classes: bool) -> BaseEstimator:
    """Return the estimator called `name`: a classifier if `has_classes`, and else a regressor."""
    from sklearn import ensemble, neighbors, neural_network, svm
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    mlp_arguments = {"solver": "lbfgs", "alpha": 0.1, "hidden_layer_sizes": (32,), "tol": 1e-3}
    regressor, classifier = {
        "svm": (svm.SVR(epsilon=_SVR_EPSILON), svm.SVC()),
        "random-forest": (
            ensemble.RandomForestRegressor(max_features="sqrt"),
            ensemble.RandomForestClassifier(),
        ),
        "gradient-boosting": (
            ensemble.HistGradientBoostingRegressor(),
            ensemble.HistGradientBoostingClassifier(),
        ),
        "nearest-neighbors": (neighbors.KNeighborsRegressor(), neighbors.KNeighborsClassifier()),
        "mlp": (
            neural_network.MLPRegressor(max_iter=2000, **mlp_arguments),
            neural_network.MLPClassifier(max_iter=2000, **mlp_arguments),
        ),
    }[name]
    estimator = classifier if has_classes else regressor
    if name in ("random-forest", "gradient-boosting"):  # trees do not depend on a column's scale
        return estimator
    return make_pipeline(StandardScaler(), estimator)
