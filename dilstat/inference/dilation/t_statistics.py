"""The model's moment conditions as t-statistics: at given accuracies, and along the antidiagonal.

The antidiagonal is the line sensitivity + specificity = 1. Every moment's sampling error is its
*loadings* times one standard normal Z in three dimensions.
"""

from dataclasses import dataclass

import numpy as np

from dilstat.identification.bounds import build_moment_equality, build_moment_inequalities
from dilstat.inference.dilation.batch import Batch
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.tables.axes import INDEX_INDICATOR

_MIN_STANDARD_ERROR = 1e-4  # in units of 1 / nobs, for a moment with no variance


def studentize_moments(table: Batch, specificity: Array, sensitivity: Array) -> tuple[Array, Array]:
    """Return each table's t-statistics at its own accuracy of the index test, and their loadings.

    The shapes are (tables, moments) and (tables, moments, 3). The first moment is the equality.
    """
    limits = table.restriction.build_moment_functions(table.s0, table.s1)
    intercept, slope = build_moment_inequalities(limits)
    first = build_moment_equality(limits, specificity, sensitivity)[:, None]
    moments = np.concatenate([first, intercept + sensitivity[:, None, None] * slope], axis=1)
    loadings = moments @ table.compute_loadings()
    std = np.sqrt((loadings**2).sum(2) + (_MIN_STANDARD_ERROR / table.nobs[:, None]) ** 2)
    return np.matvec(moments, table.shares) / std, loadings / std[:, :, None]


@dataclass(frozen=True, eq=False)
class AntidiagonalMoments:
    """Each table's moments at sensitivity = 1 - specificity = P(t = 1) + u SE(P(t = 1)).

    There the equality's t-statistic is -u. An inequality has the mean `mean[0] + u mean[1]` and
    the sampling error `(loadings[0] + u loadings[1]) @ Z`, in units of its standard error at u = 0.
    """

    mean: Array  # (2, tables, moments, 1)
    loadings: Array  # (2, tables, moments, 3)
    variance: Array  # (3, tables, moments, 1): variance[0] + variance[1] (u - variance[2])^2
    equality_loadings: Array  # (tables, 3), of unit length
    u_range: Array  # (2, tables): where the sensitivity is 0 and 1

    @classmethod
    def from_batch(
        cls, batch: Batch, moments: tuple[Array, Array] | None = None
    ) -> AntidiagonalMoments:
        """Use the model's inequalities, unless `moments` gives others as (intercept, slope)."""
        intercept, slope = moments or build_moment_inequalities(
            batch.restriction.build_moment_functions(batch.s0, batch.s1)
        )
        share_loadings, floor = batch.compute_loadings(), (_MIN_STANDARD_ERROR / batch.nobs) ** 2
        tau, tau_loadings = batch.shares @ INDEX_INDICATOR, INDEX_INDICATOR @ share_loadings
        tau_std = np.sqrt((tau_loadings**2).sum(1) + floor)
        cells = np.array([intercept + tau[:, None, None] * slope, tau_std[:, None, None] * slope])
        mean, loadings = cells @ batch.shares[:, :, None], cells @ share_loadings
        # The variance is quadratic in u. Its vertex form cannot round to a negative value.
        squares, floor = (loadings**2).sum(-1, keepdims=True), floor[:, None, None]
        product = (loadings[0] * loadings[1]).sum(-1, keepdims=True)
        vertex = -product / (squares[1] + FLOAT32_TOLERANCE * floor)
        minimum = ((loadings[0] + vertex * loadings[1]) ** 2).sum(-1, keepdims=True) + floor
        scale = squares[0] + floor
        return cls(
            mean=mean / np.sqrt(scale),
            loadings=loadings / np.sqrt(scale),
            variance=np.array([minimum / scale, squares[1] / scale, vertex]),
            equality_loadings=tau_loadings / tau_std[:, None],
            u_range=np.array([-tau, 1 - tau]) / tau_std,
        )

    def select(self, rows: Array | slice) -> AntidiagonalMoments:
        """Return the moments of the tables at `rows`."""
        return AntidiagonalMoments(
            self.mean[:, rows],
            self.loadings[:, rows],
            self.variance[:, rows],
            self.equality_loadings[rows],
            self.u_range[:, rows],
        )

    def _compute_std(self, u: Array) -> Array:
        """Return each inequality's standard error at `u`, relative to that at u = 0."""
        minimum, curvature, vertex = self.variance
        return np.asarray(np.sqrt(minimum + curvature * (u - vertex) ** 2))

    def compute_t_statistics(self, u: Array) -> Array:
        """Return the t-statistics (tables, inequalities, points) at `u` (tables, points)."""
        u = u[:, None]
        return np.asarray((self.mean[0] + u * self.mean[1]) / self._compute_std(u))

    def studentize(self, u: Array) -> tuple[Array, Array]:
        """Return the t-statistics (tables, moments, 1) and their loadings, at one `u` per table."""
        u = u[:, None, None]
        std = self._compute_std(u)
        loadings = (self.loadings[0] + u * self.loadings[1]) / std
        return (self.mean[0] + u * self.mean[1]) / std, loadings

    def clip_range(self, max_u: Array) -> tuple[Array, Array]:
        """Return the limits of `u_range` intersected with [-`max_u`, `max_u`]."""
        return np.maximum(self.u_range[0], -max_u), np.minimum(self.u_range[1], max_u)
