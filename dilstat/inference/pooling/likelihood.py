"""The likelihood of three binomials per study, whose logits are jointly normal across studies.

A study's logits are eta = mu + L u, with u standard normal and L L' the between-study covariance.
Laplace's approximation integrates u out, at its mode:

    log likelihood = binomial log likelihood(eta) - u'u / 2 - log det(H) / 2,   H = I + L' W L,

where W is diagonal with n p (1 - p). In `einsum`, i and j index the three proportions, a and b the
components of u, n the parameter vectors, k the studies, and c and d the regressors. With
regressors, mu is linear in them, and three slopes for each follow the first nine parameters.
"""

from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.solvers import MAX_ITERATIONS, build_convergence_error
from dilstat.numerics.tolerances import TINY

# A between-study standard deviation of a logit is penalised, in log likelihood, by the square of
# its excess over this. At 3, the middle 95% of studies already span 0.003 to 0.997.
SD_PENALTY_THRESHOLD = 3.0
_LOWER_TRIANGLE = np.tril_indices(3)
_MODE_TOLERANCE = 1e-4  # after a Newton step this short, a mode's error is about its square
_IDENTITY = np.eye(3)[:, :, None, None]


def pack_parameters(mean: Array, covariance: Array) -> Array:
    """Return vectors of shape (..., 9): mu, then the lower triangle of the Cholesky factor L."""
    return np.concatenate([mean, np.linalg.cholesky(covariance)[..., *_LOWER_TRIANGLE]], axis=-1)


def unpack_parameters(parameters: Array) -> tuple[Array, Array]:
    """Return mu, of shape (..., 3), and L, (..., 3, 3), from vectors of shape (..., 9)."""
    factor = np.zeros((*parameters.shape[:-1], 3, 3))
    factor[..., *_LOWER_TRIANGLE] = parameters[..., 3:9]
    return parameters[..., :3], factor


class _Modes(NamedTuple):
    """The posterior modes of the random effects. The last two axes are (vectors, studies)."""

    effects: Array  # u
    logits: Array  # eta
    probabilities: Array  # p
    weights: Array  # the diagonal of W
    inverse_hessian: Array  # H^-1
    log_determinant: Array  # of H


class LaplaceLikelihood:
    """The marginal likelihood of `successes` and `failures`, each of shape (3, studies)."""

    def __init__(self, successes: Array, failures: Array, regressors: Array | None = None) -> None:
        self._regressors = np.empty((successes.shape[1], 0)) if regressors is None else regressors
        self._successes, self._failures = successes[:, None], failures[:, None]
        self._trials = self._successes + self._failures
        # The continuity correction only gives starting values. It is not in the likelihood.
        self.empirical_logits = np.log((successes + 0.5) / (failures + 0.5))
        variances = 1 / (successes + 0.5) + 1 / (failures + 0.5)
        self._empirical_weights = (successes + failures > 0) / variances

    def compute_loss(self, parameters: Array) -> tuple[Array, Array]:
        """Return the negative penalised log likelihood, (vectors,), and its gradient.

        `parameters` has shape (groups, vectors per group, size). A group's vectors must be close
        together, because the modes at its first vector are the starting values for the rest.
        """
        start = self._find_modes(*self._unpack(parameters[:, 0])).effects
        mean, factor = self._unpack(parameters.reshape(-1, parameters.shape[2]))
        modes = self._find_modes(mean, factor, start.repeat(parameters.shape[1], axis=1))
        u, eta, p, w, inverse_hessian, log_determinant = modes
        binomial_loss = (
            self._trials * np.log1p(np.exp(-abs(eta)))
            + self._failures * np.maximum(eta, 0)
            - self._successes * np.minimum(eta, 0)
        )
        loss = (binomial_loss + u**2 / 2).sum((0, 2)) + log_determinant.sum(1) / 2

        gain = np.einsum("nia,abnk->ibnk", factor, inverse_hessian)  # L H^-1
        covariance = np.einsum("ibnk,njb->ijnk", gain, factor)  # L H^-1 L', the posterior's of eta
        residual = self._successes - self._trials * p
        # W multiplies the mode's error in `residual`, and can be 1e6. One more Newton step, taken
        # on the linearised residual, cancels that error.
        step = _compute_newton_step(factor, inverse_hessian, residual, u)
        residual -= w * np.einsum("nia,ank->ink", factor, step)
        # Only -log det(H) / 2 has a derivative through the mode: the rest is stationary there.
        eta_gradient = -np.einsum("iink->ink", covariance) * w * (0.5 - p)
        mode_shift = np.einsum("ijnk,jnk->ink", covariance, eta_gradient)
        mean_gradient = residual + eta_gradient - w * mode_shift
        factor_gradient = (
            np.einsum("ink,jnk->nij", mean_gradient, u)
            + np.einsum("ink,jnk->nij", residual, np.einsum("ijnk,ink->jnk", gain, eta_gradient))
            - np.einsum("ink,ijnk->nij", w, gain)
        )

        sd = np.sqrt((factor**2).sum(2)) + TINY
        excess = np.maximum(sd - SD_PENALTY_THRESHOLD, 0)
        factor_gradient -= (2 * excess / sd)[..., None] * factor
        slope_gradient = (mean_gradient @ self._regressors).transpose(1, 2, 0).reshape(len(sd), -1)
        gradient = np.hstack(
            [mean_gradient.sum(2).T, factor_gradient[:, *_LOWER_TRIANGLE], slope_gradient]
        )
        return loss + (excess**2).sum(1), -gradient

    def compute_information(self, parameters: Array) -> Array:
        """Return the Fisher information for mu and then the slopes.

        It is the sum over studies of the Kronecker product of x x' and (L L' + W^-1)^-1, where x
        is 1 and the study's regressors.
        """
        mean, factor = self._unpack(parameters[None])
        modes = self._find_modes(mean, factor)
        weighted = modes.weights[:, None, 0] * factor[0, :, :, None]  # W L
        # Woodbury's identity, which also holds where W is 0.
        precision = _IDENTITY[..., 0] * modes.weights - np.einsum(
            "iak,abk,jbk->ijk", weighted, modes.inverse_hessian[:, :, 0], weighted
        )
        x = np.c_[np.ones(len(self._regressors)), self._regressors]
        return np.asarray(np.einsum("kc,kd,ijk->cidj", x, x, precision).reshape(3 * x.shape[1], -1))

    def _unpack(self, parameters: Array) -> tuple[Array, Array]:
        """Return each study's mu, of shape (3, vectors, studies), and L, (vectors, 3, 3)."""
        mean, factor = unpack_parameters(parameters)
        slopes = parameters[:, 9:].reshape(len(mean), -1, 3).transpose(2, 0, 1)
        return mean.T[..., None] + slopes @ self._regressors.T, factor

    def _find_modes(self, mu: Array, factor: Array, u: Array | None = None) -> _Modes:
        """Return each study's posterior mode of the random effects, by damped Newton steps.

        `mu` and `factor` are from `_unpack`. `u`, of shape (3, vectors, studies), is the starting
        value. By default it is the mode for the empirical logits taken as normal.
        """
        from scipy.special import expit

        outer_products = np.einsum("nia,nib->abni", factor, factor)

        def invert_hessian(weights: Array) -> tuple[Array, Array]:
            """Return H^-1 and log det(H) for these diagonal entries of W."""
            return _invert_3x3(_IDENTITY + np.einsum("abni,ink->abnk", outer_products, weights))

        if u is None:
            weights = self._empirical_weights[:, None].repeat(len(factor), axis=1)
            residual = weights * (self.empirical_logits[:, None] - mu)
            u = _compute_newton_step(factor, invert_hessian(weights)[0], residual, 0.0)
        eta, has_converged = mu + np.einsum("nia,ank->ink", factor, u), False
        for _ in range(MAX_ITERATIONS):
            p = expit(eta)
            weights = self._trials * p * (1 - p)
            inverse_hessian, log_determinant = invert_hessian(weights)
            if has_converged:
                return _Modes(u, eta, p, weights, inverse_hessian, log_determinant)
            residual = self._successes - self._trials * p
            step = _compute_newton_step(factor, inverse_hessian, residual, u)
            eta_step = np.einsum("nia,ank->ink", factor, step)
            # A weight grows at most e-fold per unit of eta, so this damping prevents overshooting.
            length = abs(eta_step).max(0) + TINY
            damping = np.log1p(length) / length
            u, eta = u + damping * step, eta + damping * eta_step
            has_converged = length.max() < _MODE_TOLERANCE
        raise build_convergence_error("the studies' random effects")


def _compute_newton_step(
    factor: Array, inverse_hessian: Array, residual: Array, u: Array | float
) -> Array:
    """Return Newton's step H^-1 (L' residual - u) in the random effects: (3, vectors, studies)."""
    gradient = np.einsum("nia,ink->ank", factor, residual) - u
    return np.asarray(np.einsum("abnk,bnk->ank", inverse_hessian, gradient))


def _invert_3x3(matrix: Array) -> tuple[Array, Array]:
    """Return the inverses and log determinants of positive definite matrices, (3, 3, ...).

    This is the L D L' factorisation written out. NumPy's routines take ten times as long.
    """
    (d1, _, _), (a21, a22, _), (a31, a32, a33) = matrix
    l21, l31 = a21 / d1, a31 / d1
    d2, reduced32 = a22 - l21 * a21, a32 - l31 * a21
    l32 = reduced32 / d2
    d3 = a33 - l31 * a31 - l32 * reduced32
    m31 = l21 * l32 - l31  # the corner of L^-1
    i31, i32 = m31 / d3, -l32 / d3
    i21 = m31 * i32 - l21 / d2
    inverse = [
        [1 / d1 + l21**2 / d2 + m31 * i31, i21, i31],
        [i21, 1 / d2 - l32 * i32, i32],
        [i31, i32, 1 / d3],
    ]
    return np.array(inverse), np.log(d1 * d2 * d3)
