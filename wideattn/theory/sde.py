"""The SDE that the tokens' covariance follows in time depth / width (arXiv 2306.17759).

With an output projection and H heads the drift is the paper's, the values' noise has the factor 2γ²
in place of γ²(2 - γ²), and the logits' noise is divided by H.

Everything is NumPy float64, and takes any number of leading axes.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from wideattn.system.errors import UserError

Covariances = Float[np.ndarray, "*paths m m"]
Coefficients = tuple[
    Float[np.ndarray, "*paths entries"], Float[np.ndarray, "*paths entries entries"]
]
Part = Literal["block", "attention", "resnet"]
HEALTHY = (1e-4, 1e4)
"""A path stops when an eigenvalue leaves this range."""
_MOST_CHANGE, _MOST_PARTS = 0.02, 10_000
"""Of V in a part of a step, as its relative drift plus its relative variance; and such parts."""


class Shaping(NamedTuple):
    gamma: float
    tau0: float = 1.0
    c_plus: float = 0.0
    c_minus: float = -1.0

    def checked(self) -> "Shaping":
        if not 0 < self.gamma <= 1:
            raise UserError(f"gamma must be above 0 and at most 1, not {self.gamma}.")
        if not self.tau0 > 0:
            raise UserError(f"tau0 must be above 0, not {self.tau0}.")
        if not math.isfinite(self.c_plus + self.c_minus):
            raise UserError("c_plus and c_minus must be finite.")
        return self


def checked(covariance: Any) -> Covariances:
    try:
        V = np.asarray(covariance, np.float64)
    except (TypeError, ValueError):
        V = np.zeros(0)
    if V.ndim < 2 or V.shape[-1] != V.shape[-2] or not np.isfinite(V).all():
        raise UserError("The covariance must be a square matrix, such as [[1, 0.2], [0.2, 1]].")
    if not np.allclose(V, V.mT):
        raise UserError("The covariance must be symmetric.")
    if (least := np.linalg.eigvalsh(V).min()) <= 0:
        raise UserError(f"The covariance is not positive definite: an eigenvalue is {least:.3g}.")
    return V


def sde_coefficients(
    V: Any,
    gamma: float,
    tau0: float = 1.0,
    c_plus: float = 0.0,
    c_minus: float = -1.0,
    *,
    part: Part = "block",
    heads: int | None = None,
    causal: bool = False,
) -> Coefficients:
    """The drift b and the diffusion Σ of dV = b dt + Σ^½ dB, over V's upper triangle by rows.

    Both are in float64, and V may have leading axes. The `part` "block" is the sum of "attention"
    and "resnet", the shaped-ReLU MLP. Without `heads` it is the paper's attention: one head, and no
    output projection. With `heads` it is that of `model.block = "shaped"`, where heads × head size
    = MLP size = width. With `causal`, each token attends to, and is centred over, itself and
    earlier ones.
    """
    if part not in ("block", "attention", "resnet"):
        raise UserError(f'part must be "block", "attention" or "resnet", not {part!r}.')
    if heads is not None and heads < 1:
        raise UserError(f"heads must be 1 or more, not {heads}.")
    shaping = Shaping(gamma, tau0, c_plus, c_minus).checked()
    return coefficients(checked(V), shaping, part, heads, causal)


def coefficients(
    V: Covariances, s: Shaping, part: Part = "block", heads: int | None = None, causal: bool = False
) -> Coefficients:
    terms = [_attention(V, s, heads, causal)] if part != "resnet" else []
    terms += [_resnet(V, s)] if part != "attention" else []
    drift, diffusion = (np.sum(each, 0) for each in zip(*terms, strict=True))
    a, b = np.triu_indices(V.shape[-1])
    return drift[..., a, b], diffusion[..., a[:, None], b[:, None], a, b]


def _linear(V: Covariances) -> Float[np.ndarray, "*paths m m m m"]:
    """The diffusion of a linear layer."""
    pairs = np.einsum("...ac,...bd->...abcd", V, V)
    return pairs + pairs.mT


def _resnet(V: Covariances, s: Shaping) -> tuple[np.ndarray, np.ndarray]:
    rho = np.where(np.eye(V.shape[-1]), 1, correlations(V))  # rounding near 1 would show in nu
    nu = (s.c_plus - s.c_minus) ** 2 / (2 * np.pi) * (np.sqrt(1 - rho**2) - rho * np.arccos(rho))
    return s.gamma**2 * nu * _scales(V), 2 * s.gamma**2 * _linear(V)


def _attention(
    V: Covariances, s: Shaping, heads: int | None, causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Row a of `p` is uniform over the keys that a sees, and J[a] is softmax's Jacobian there."""
    m, variances = V.shape[-1], np.linalg.diagonal(V)
    seen = np.tri(m) if causal else np.ones((m, m))
    p = seen / seen.sum(1, keepdims=True)
    J = p[:, :, None] * (np.eye(m) - p[:, None, :])
    JV = J @ V[..., None, :, :]
    M = np.einsum("...a,aij,...aj->...ai", variances / 2, J, variances[..., None, :] - 2 * p @ V)
    drift = V * np.einsum("...aij,...bji->...ab", JV, JV) + M @ V + V @ M.mT

    T = np.einsum("...ac,...aib,...cid->...abcd", V, JV, V[..., None, :, :] @ JV)
    T = T + T.swapaxes(-4, -3)
    of_logits = s.gamma**4 / (heads or 1) / s.tau0**2 * (T + T.mT)
    of_values = s.gamma**2 * (2 if heads else 2 - s.gamma**2) * _linear(V)
    return s.gamma**2 / s.tau0**2 * drift, of_values + of_logits


def _scales(V: Covariances) -> Covariances:
    deviations = np.sqrt(np.linalg.diagonal(V))
    return deviations[..., :, None] * deviations[..., None, :]


def correlations(V: Covariances) -> Covariances:
    return np.clip(V / _scales(V), -1, 1)


def root(V: Covariances) -> Covariances:
    """R with R Rᵀ = V. Unlike Cholesky's, it exists for tokens that have collapsed."""
    values, vectors = np.linalg.eigh(V)
    return vectors * np.sqrt(values.clip(0))[..., None, :]


def solve(
    start: Float[np.ndarray, "paths m m"],
    coefficients_at: Callable[[Covariances], Coefficients],
    horizon: float,
    steps: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "times paths m m"]:
    """Euler-Maruyama, in which each path splits a step as finely as its own coefficients need.

    A path is NaN once it outgrows `HEALTHY`, stops being positive definite or cannot be followed.
    """
    a, b = np.triu_indices(start.shape[-1])

    def part_of_a_step(V: Covariances, left: np.ndarray) -> tuple[Covariances, np.ndarray]:
        (drift, diffusion), size = coefficients_at(V), V.max((1, 2))
        rate = abs(drift).max(1) / size + diffusion.max((1, 2)) / size**2
        dt = np.minimum(left, _MOST_CHANGE / rate)[:, None]
        noise = root(np.nan_to_num(diffusion)) @ rng.standard_normal((*drift.shape, 1))
        after = np.empty_like(V)
        after[:, a, b] = after[:, b, a] = V[:, a, b] + drift * dt + noise[..., 0] * dt**0.5
        values = _eigenvalues(after)
        fine = (values[:, 0] > 0) & (values[:, -1] <= HEALTHY[1])
        return np.where(fine[:, None, None], after, np.nan), np.where(fine, left - dt[:, 0], 0)

    def advance(V: Covariances) -> Covariances:
        left = np.full(len(V), horizon / steps)
        for _ in range(_MOST_PARTS):
            if not (going := left > 0).any():
                break
            V[going], left[going] = part_of_a_step(V[going], left[going])
        return np.where(left[:, None, None] > 0, np.nan, V)

    return np.stack(list(iterated(advance, start, steps)))


def iterated(
    advance: Callable[[Covariances], Covariances], V: Float[np.ndarray, "paths m m"], steps: int
) -> Iterator[Covariances]:
    """The start and each step. Only paths that are still finite are advanced."""
    yield V
    for _ in range(steps):
        alive, V = V[~blown_up(V)], np.where(blown_up(V)[:, None, None], np.nan, V)
        with np.errstate(over="ignore", invalid="ignore"):
            V[~blown_up(V)] = advance(alive)
        yield V


def blown_up(V: Covariances) -> Bool[np.ndarray, " *paths"]:
    return ~np.isfinite(V).all((-2, -1))


def _eigenvalues(V: Covariances) -> Float[np.ndarray, "*paths m"]:
    """Ascending, and 0 for a path that has blown up."""
    return np.linalg.eigvalsh(np.where(blown_up(V)[..., None, None], 0, V))


def stopping_times(
    paths: Float[np.ndarray, "times paths m m"], horizon: float
) -> Float[np.ndarray, " paths"]:
    """When each path first leaves `HEALTHY`, or infinity."""
    values = _eigenvalues(paths)
    outside = (values[..., 0] < HEALTHY[0]) | (values[..., -1] > HEALTHY[1])
    return np.where(outside.any(0), outside.argmax(0) * horizon / (len(paths) - 1), np.inf)
