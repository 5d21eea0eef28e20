"""Bayesian regression on the control v, with a prior whose smoothness is learned from all states together.

The basis is the Legendre polynomials up to degree 2, then cosines. The terms fall into bands, each with one prior
variance, which MacKay's (1992) update fits. A function that is linear or quadratic is so soon treated as one.
"""

import math
from typing import NamedTuple

import numpy as np

from markov_gym.arrays import Floats
from markov_gym.compiled import kernel, subroutine

TERMS, GRID = 22, 33
_BANDS = np.array([0, 1, 2, 3, 3, 4, 4, *[5] * 4, *[6] * 11])
_WITHIN_BAND = np.array([1, 1, 1, 1, 0.6, 1, 0.6, 1, 0.7, 0.5, 0.35, *(9 / np.arange(9, 20)) ** 4])
_FIRST_COSINES, _N_BANDS = 3, 7
_DECAY = 0.15
"""A band of cosines is expected to have at most this share of the variance of the band before it."""
_PRIOR_CASES = 0.4
_RAISE, _MOST_RAISES = 30.0, 20


@kernel
def expand(control: float, terms: Floats) -> None:
    x, cosine = 2 * control - 1, math.cos(math.pi * control)
    terms[0], terms[1], terms[2] = 1.0, math.sqrt(3) * x, math.sqrt(5) * (3 * x * x - 1) / 2
    last, this = math.sqrt(2), math.sqrt(2) * cosine
    for term in range(3, TERMS):
        terms[term] = this
        last, this = this, 2 * cosine * this - last


@kernel
def nearest(control: float) -> int:
    """The point of the grid."""
    return int(control * (GRID - 1) + 0.5)


class Regression(NamedTuple):
    grid: Floats
    """`[term, point]`: the basis at evenly spaced controls."""
    expectations: Floats
    variances: Floats
    """The prior variance of each band, before and after learning."""
    evidence: Floats
    """For each band, the sum of its squared weights and the number of them that the data determined."""
    inverse: Floats
    """The inverse of the Cholesky factor of the posterior precision, in units of the noise."""
    weights: Floats
    spare: Floats


def new_regression(n_terms: int, expectations: list[float]) -> Regression:
    points = np.zeros((GRID, TERMS))
    for control, terms in zip(np.linspace(0, 1, GRID), points, strict=True):
        expand(control, terms)
    bands = np.array(expectations), np.array(expectations), np.zeros((2, _N_BANDS))
    workspace = np.zeros((n_terms, n_terms)), np.zeros(n_terms), np.zeros(GRID)
    return Regression(points.T[:n_terms].copy(), *bands, *workspace)


@kernel
def _precision(fit: Regression, term: int, noise: float) -> float:
    return float(noise / (fit.variances[_BANDS[term]] * _WITHIN_BAND[term]))


@kernel
def least_noise(fit: Regression, samples: float) -> float:
    """With any less, the weakest prior would be lost in the rounding of the sums."""
    widest = 0.0
    for band in range(_N_BANDS):
        widest = max(widest, fit.variances[band])
    return 1e-8 + 2.5e-10 * samples * widest


@subroutine
def factorise(fit: Regression, gram: Floats, noise: float) -> float:
    """Prepare to fit responses with this lower triangle of Σ φφᵀ and this variance of noise, and return the variance.

    Rounding grows faster than the sums do, so in a long run it can still outweigh the prior. That shows as a posterior
    wider than the prior, which no true sums could give, and the noise is then raised.
    """
    for _ in range(_MOST_RAISES):
        _invert(fit, gram, noise)
        sound = True
        for term in range(len(fit.weights)):
            sound &= _variance(fit, term) * _precision(fit, term, noise) < 1.01
        if sound:
            break
        noise *= _RAISE
    return noise


@kernel
def _variance(fit: Regression, term: int) -> float:
    """Of a weight under the posterior, in units of the noise."""
    variance = 0.0
    for i in range(term, len(fit.weights)):
        variance += fit.inverse[i, term] * fit.inverse[i, term]
    return variance


@kernel
def _invert(fit: Regression, gram: Floats, noise: float) -> None:
    inverse, row = fit.inverse, fit.spare
    for i in range(len(fit.weights)):
        pivot = gram[i, i] + _precision(fit, i, noise)
        for j in range(i):
            total = 0.0
            for k in range(j + 1):
                total += inverse[j, k] * gram[i, k]
            row[j], inverse[i, j] = total, 0.0
            pivot -= total * total
        scale = inverse[i, i] = 1 / math.sqrt(pivot)
        for j in range(i):
            factor = scale * row[j]
            for k in range(j + 1):
                inverse[i, k] -= factor * inverse[j, k]


@kernel
def solve(fit: Regression, gram: Floats, moments: Floats) -> float:
    """Fit the weights to Σ φy, with a prior centred on the mean of y, and return that mean."""
    mean, size = moments[0] / gram[0, 0], len(fit.weights)
    for i in range(size):
        fit.weights[i], fit.spare[i] = 0.0, moments[i] - mean * gram[i, 0]
    for i in range(size):
        total = 0.0
        for j in range(i + 1):
            total += fit.inverse[i, j] * fit.spare[j]
        for j in range(i + 1):
            fit.weights[j] += fit.inverse[i, j] * total
    return float(mean)


@kernel
def curve(fit: Regression, mean: float, out: Floats) -> None:
    """The function last solved for, on the grid."""
    for point in range(GRID):
        out[point] = mean
    for term in range(len(fit.weights)):
        weight = fit.weights[term]
        for point in range(GRID):
            out[point] += weight * fit.grid[term, point]


@kernel
def doubts(fit: Regression, out: Floats) -> None:
    """Its posterior variance on the grid, in units of the noise."""
    for point in range(GRID):
        out[point] = 0.0
    for i in range(len(fit.weights)):
        for point in range(GRID):
            fit.spare[point] = 0.0
        for j in range(i + 1):
            factor = fit.inverse[i, j]
            for point in range(GRID):
                fit.spare[point] += factor * fit.grid[j, point]
        for point in range(GRID):
            out[point] += fit.spare[point] ** 2


@kernel
def testify(fit: Regression, noise: float, scale: float) -> tuple[float, float]:
    """Add the weights, whose variance is in units of `scale`, to the evidence on the bands.

    Returns how many of them the data determined, and the penalty that the prior laid on them.
    """
    determined = penalty = 0.0
    for term in range(len(fit.weights)):
        precision = _precision(fit, term, noise)
        share = max(1 - _variance(fit, term) * precision, 0.0)
        fit.evidence[0, _BANDS[term]] += fit.weights[term] ** 2 / (_WITHIN_BAND[term] * scale)
        fit.evidence[1, _BANDS[term]] += share
        determined, penalty = determined + share, penalty + precision * fit.weights[term] ** 2
    return determined, penalty


@kernel
def refit_bands(fit: Regression) -> None:
    for band in range(1, _N_BANDS):
        expectation = fit.expectations[band]
        if band >= _FIRST_COSINES:
            expectation = min(expectation, _DECAY * fit.variances[band - 1])
        squares, cases = fit.evidence[0, band], fit.evidence[1, band]
        fit.variances[band] = (squares + _PRIOR_CASES * expectation) / (cases + _PRIOR_CASES)
        fit.evidence[0, band] = fit.evidence[1, band] = 0.0
