"""Proximal Newton steps by coordinate descent (Friedman et al. 2010), on a working set.

A family is its position in `FAMILIES`. The Hessian in the linear predictors is diag(curvature)
less, for the multinomial family, each sample's outer product of `coupling`. That makes the step
exact, where cycling through the classes would converge slowly.
"""

from typing import Any

import numpy as np

from megabase.core.arrays import Array
from megabase.kernels.compiling import compiled, compiled_sums

_GAUSSIAN, _BINOMIAL, _MULTINOMIAL = 0, 1, 2
_MOST_STEPS, _MOST_SWEEPS, _MOST_HALVINGS = 500, 10_000, 30


@compiled
def _cox(
    eta: Array, times: Array, events: Array, order: Array, gradient: Array, curvature: Array
) -> float:
    count, top = len(eta), eta.max()
    at_risk = np.zeros(count + 1)
    for at in range(count - 1, -1, -1):
        curvature[order[at]] = np.exp(max(eta[order[at]] - top, -600.0))
        at_risk[at] = at_risk[at + 1] + curvature[order[at]]
    loss, hazard, first = 0.0, 0.0, 0
    while first < count:
        stop, deaths, dying = first, 0, 0.0
        while stop < count and times[order[stop]] == times[order[first]]:
            if events[order[stop]]:
                deaths += 1
                dying += curvature[order[stop]]
                loss -= eta[order[stop]] - top
            stop += 1
        own = hazard
        for death in range(deaths):
            denominator = at_risk[first] - dying * death / deaths
            loss += np.log(denominator)
            hazard += 1 / denominator
            own += (1 - death / deaths) / denominator
        for at in range(first, stop):
            i = order[at]
            curvature[i] *= (own if events[i] else hazard) / count
            gradient[i] = curvature[i] - events[i] / count
        first = stop
    return loss / count


@compiled
def evaluate(response: Any, eta: Array, gradient: Array, curvature: Array, coupling: Array) -> Any:
    """The loss at `eta` (outputs × samples). Fills in its derivatives."""
    family, values, weights, events, order = response
    outputs, count = eta.shape
    loss = 0.0
    if family == _GAUSSIAN:
        for k in range(outputs):
            for i in range(count):
                curvature[k, i] = weights[k, i]
                gradient[k, i] = weights[k, i] * (eta[k, i] - values[k, i])
                loss += gradient[k, i] * (eta[k, i] - values[k, i]) / 2
    elif family == _BINOMIAL:
        for i in range(count):
            small = np.exp(-abs(eta[0, i]))
            chance = (1 if eta[0, i] > 0 else small) / (1 + small)
            loss += weights[0, i] * (max(eta[0, i], 0) + np.log1p(small) - values[0, i] * eta[0, i])
            gradient[0, i] = weights[0, i] * (chance - values[0, i])
            curvature[0, i] = weights[0, i] * small / (1 + small) ** 2
    elif family == _MULTINOMIAL:
        for i in range(count):
            top, total, weight = eta[0, i], 0.0, weights[0, i]
            for k in range(outputs):
                top = max(top, eta[k, i])
            for k in range(outputs):
                coupling[k, i] = np.exp(eta[k, i] - top)
                total += coupling[k, i]
                loss -= weight * values[k, i] * eta[k, i]
            loss += weight * (top + np.log(total))
            for k in range(outputs):
                curvature[k, i] = weight * coupling[k, i] / total
                gradient[k, i] = curvature[k, i] - weight * values[k, i]
                coupling[k, i] *= np.sqrt(weight) / total
    else:
        loss = _cox(eta[0], values[0], events, order, gradient[0], curvature[0])
    return loss


@compiled_sums
def _sweep(working: Any, state: Any, beta: Array, only_active: bool, is_coupled: bool) -> float:
    """One pass over the coordinates. Returns the largest relative gain."""
    columns, slots, outputs, lasso, ridge, variances = working
    residual, curvature, coupling, shared, diagonal = state
    count, largest = columns.shape[1], 0.0
    for j in range(len(beta)):
        if only_active and beta[j] == 0:
            continue
        slot, k, slope = slots[j], outputs[j], 0.0
        if is_coupled:
            for i in range(count):
                slope += columns[slot, i] * (residual[k, i] - coupling[k, i] * shared[i])
        else:
            for i in range(count):
                slope += columns[slot, i] * residual[k, i]
        if beta[j] == 0 and abs(slope) <= lasso[j]:
            continue
        if diagonal[j] < 0:
            total = 1e-14
            for i in range(count):
                total += columns[slot, i] ** 2 * (curvature[k, i] - coupling[k, i] ** 2)
            diagonal[j] = max(total, 1e-14)
        pull = diagonal[j] * beta[j] - slope
        updated = np.sign(pull) * max(abs(pull) - lasso[j], 0.0) / (diagonal[j] + ridge[j])
        change = updated - beta[j]
        beta[j] = updated
        largest = max(largest, (diagonal[j] + ridge[j]) * change * change / variances[k])
        for i in range(count):
            residual[k, i] += change * columns[slot, i] * curvature[k, i]
        if is_coupled:
            for i in range(count):
                shared[i] += change * columns[slot, i] * coupling[k, i]
    return largest


@compiled_sums
def _predict(working: Any, beta: Array, eta: Array) -> float:
    """Fill in the linear predictors, and return the penalty."""
    columns, slots, outputs, lasso, ridge, _ = working
    eta.fill(0.0)
    penalty = 0.0
    for j in range(len(beta)):
        value, slot, k = beta[j], slots[j], outputs[j]
        if value != 0:
            penalty += lasso[j] * abs(value) + ridge[j] * value * value / 2
            for i in range(columns.shape[1]):
                eta[k, i] += value * columns[slot, i]
    return penalty


@compiled
def descend(response: Any, working: Any, beta: Array, gradient: Array, tolerance: float) -> bool:
    """Minimise over the working set, in place, and leave the loss's gradient in `gradient`."""
    is_coupled, is_quadratic = response[0] == _MULTINOMIAL, response[0] == _GAUSSIAN
    eta, curvature = np.zeros(gradient.shape), np.zeros(gradient.shape)
    coupling = np.zeros(gradient.shape)
    objective = _predict(working, beta, eta)
    objective += evaluate(response, eta, gradient, curvature, coupling)
    for _ in range(_MOST_STEPS):
        before = beta.copy()
        state = (gradient, curvature, coupling, np.zeros(len(eta[0])), np.full(len(beta), -1.0))
        first = gain = np.inf
        only_active, enough = False, tolerance
        for sweep in range(_MOST_SWEEPS):
            gain = _sweep(working, state, beta, only_active, is_coupled)
            if sweep == 0:
                first = gain
                # A quadratic model that is about to be replaced needs no exact solution.
                enough = tolerance if is_quadratic else max(tolerance, first / 100)
            if gain < enough and not (only_active and is_quadratic):
                break
            only_active = gain >= enough
        for _ in range(_MOST_HALVINGS):
            reached = _predict(working, beta, eta)
            reached += evaluate(response, eta, gradient, curvature, coupling)
            if reached <= objective + 1e-12 * abs(objective):
                break
            for j in range(len(beta)):
                beta[j] = (beta[j] + before[j]) / 2
        objective = reached
        if first < tolerance or (is_quadratic and gain < tolerance):
            return True
    return False


@compiled
def exceeding(slopes: Array, limits: Array, taken: Array) -> Array:
    """Flat positions in features × outputs of the slopes above their output's limit, not taken."""
    features, outputs = slopes.shape
    found, count = np.empty(slopes.size, np.int64), 0
    for j in range(features):
        for k in range(outputs):
            if abs(slopes[j, k]) > limits[k] and not taken[j * outputs + k]:
                found[count] = j * outputs + k
                count += 1
    return found[:count].copy()
