"""Unbatched single-network code, written from the equations, to check the batched code against."""

from itertools import pairwise

import torch


def compute_output(weights, X, hidden, activation="tanh"):
    activations, offset = X, 0
    for depth, (fan_in, units) in enumerate(pairwise((X.shape[1], *hidden, 1))):
        layer = weights[offset : offset + units * (fan_in + 1)].view(units, fan_in + 1)
        offset += layer.numel()
        activations = activations @ layer[:, :-1].T + layer[:, -1]
        if depth < len(hidden):
            activations = (
                torch.tanh(activations) if activation == "tanh" else torch.sigmoid(activations)
            )
    return activations[:, 0]


def compute_jacobian(weights, X, hidden, activation="tanh"):
    return torch.func.jacrev(compute_output)(weights, X, hidden, activation)


def train_lm(
    w, X, y, hidden, epochs, activation="tanh", penalty=0.0, validation=None, bayesian=False
):
    """trainlm and trainbr. Returns the weights and the number of epochs."""

    def compute_sse(w, X=X, y=y):
        return (compute_output(w, X, hidden, activation) - y).square().sum()

    n, p, identity = len(y), len(w), torch.eye(len(w), dtype=w.dtype)
    mu, alpha, beta = 1e-3, penalty, 1 / n
    if bayesian:
        mu, alpha, beta = 5e-3, p / (2 * w @ w), (n - p) / (2 * compute_sse(w)) if n > p else 1.0
    best, best_error, failures, epoch = w, validation and compute_sse(w, *validation), 0, 0
    while epoch < epochs and failures < 6:
        J, errors = (
            compute_jacobian(w, X, hidden, activation),
            compute_output(w, X, hidden, activation) - y,
        )
        if bayesian and epoch:
            gamma = p - alpha * torch.linalg.inv(beta * J.T @ J + alpha * identity).trace()
            alpha, beta = gamma / (2 * w @ w), (n - gamma) / (2 * compute_sse(w))
        if 2 * (beta * J.T @ errors + alpha * w).norm() <= 1e-7:
            break
        while True:
            trial = w - torch.linalg.solve(
                beta * J.T @ J + (alpha + mu) * identity, beta * J.T @ errors + alpha * w
            )
            if (
                beta * compute_sse(trial) + alpha * trial @ trial
                < beta * compute_sse(w) + alpha * w @ w
            ):
                w, mu, epoch = trial, max(mu / 10, 1e-20), epoch + 1
                break
            mu *= 10
        if validation is None or compute_sse(w, *validation) < best_error:
            best, best_error, failures = w, validation and compute_sse(w, *validation), 0
        else:
            failures += 1
    return best, epoch
