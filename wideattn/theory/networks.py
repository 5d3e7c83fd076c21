"""The covariance of random networks of finite width, sampled exactly without their weights.

Gaussian weights meet the tokens only through the tokens' covariance, so a layer needs m × m
Gaussians and Wishart factors, and for the MLP's activations m × width. These are the paper's
networks: one head as wide as the stream, no output projection, and an MLP as wide as the stream.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from wideattn.theory.sde import Covariances, Shaping, iterated, root

Factors = Float[np.ndarray, "paths m m"]


class Network(NamedTuple):
    width: int
    shaping: Shaping
    identity: bool = True
    centring: bool = True
    temperature: bool = True
    shaped_relu: bool = True
    pre_ln: bool = False
    """Branches read tokens of unit mean square, and both residual weights are 1."""
    mlp: bool = True

    def unshaped(self) -> "Network":
        return self._replace(identity=False, centring=False, temperature=False, shaped_relu=False)


def sample(
    network: Network, start: Float[np.ndarray, "paths m m"], depth: int, rng: np.random.Generator
) -> Float[np.ndarray, "layers paths m m"]:
    """The start, and the covariance after each block."""

    def block(V: Covariances) -> Covariances:
        for branch in (_attention, _mlp)[: 1 + network.mlp]:
            huge = ~(abs(V) < 1e100).all((1, 2), keepdims=True)  # its square would overflow
            stream = root(np.where(huge, np.eye(V.shape[-1]), V))
            read = (
                stream / np.linalg.norm(stream, axis=-1, keepdims=True)
                if network.pre_ln
                else stream
            )
            V = np.where(huge, np.nan, _joined(network, stream, branch(network, read, rng), rng))
        return V

    return np.stack(list(iterated(block, start, depth)))


def _attention(network: Network, L: Factors, rng: np.random.Generator) -> Factors:
    n, m = network.width, L.shape[-1]
    scores = L @ rng.standard_normal(L.shape) @ (L @ _bartlett(n, L.shape, rng)).mT / n**0.5
    scores /= network.shaping.tau0 * n**0.5 if network.temperature else 1
    return (softmax(scores, -1) + network.identity * np.eye(m) - network.centring / m) @ L


def _mlp(network: Network, L: Factors, rng: np.random.Generator) -> Factors:
    n, shifts = network.width, (network.shaping.c_plus, network.shaping.c_minus)
    above, below = (1 + c / n**0.5 for c in shifts) if network.shaped_relu else (1, 0)
    hidden = L @ rng.standard_normal((*L.shape[:-1], n))
    hidden = below * hidden + (above - below) * hidden.clip(0)
    return root(2 / (above**2 + below**2) * hidden @ hidden.mT / n)


def _joined(network: Network, L: Factors, branch: Factors, rng: np.random.Generator) -> Covariances:
    """The branch's last matrix is split in two: along the tokens' span, and across it."""
    n, gamma = network.width, network.shaping.gamma
    keep, gamma = (1, 1) if network.pre_ln else ((1 - gamma**2) ** 0.5, gamma)
    along = keep * n**0.5 * L + gamma * branch @ rng.standard_normal(L.shape)
    across = gamma * branch @ _bartlett(n - L.shape[-1], L.shape, rng)
    return (along @ along.mT + across @ across.mT) / n


def _bartlett(columns: int, shape: tuple[int, ...], rng: np.random.Generator) -> Factors:
    """Triangular B such that B Bᵀ is distributed as G Gᵀ, for a Gaussian G of so many columns."""
    m = shape[-1]
    diagonal = np.sqrt(rng.chisquare(columns - np.arange(m), shape[:-1]))
    return np.tril(rng.standard_normal(shape), -1) + diagonal[..., None] * np.eye(m)
