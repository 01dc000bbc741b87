"""The models that hyperparameter selection has already fitted, so that `fit` can reuse them."""

import weakref
from collections.abc import Iterable

import numpy as np

from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.utils.array_types import FloatArray, IntArray


class FitCache[Model]:
    """The models of one feature matrix and one set of hyperparameters, by their training rows.

    The matrix is recognised by its identity, so it must not be modified in place. The cache does
    not keep it alive, and a pickled cache is restored as None.
    """

    def __init__(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        key: object,
        fits: Iterable[tuple[IntArray, Model]],
    ) -> None:
        """Store `fits`, which pairs training rows with the model that was fitted to them.

        `key` has everything else on which the models depend, and is compared with `==`.
        """
        self._get_features = weakref.ref(features)
        self._key = key
        self._entries = [(rows, targets[rows], model) for rows, model in fits]

    def find_model(
        self, features: FeatureMatrix, targets: FloatArray, key: object, rows: IntArray
    ) -> Model | None:
        """Return the model that was fitted with these arguments, or None."""
        if features is not self._get_features() or key != self._key:
            return None
        for cached_rows, cached_targets, model in self._entries:
            if np.array_equal(rows, cached_rows) and np.array_equal(targets[rows], cached_targets):
                return model
        return None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Pickle as None, since the feature matrix has another identity in another process."""
        return type(None), ()
