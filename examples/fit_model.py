"""Fits a damped oscillator to noisy samples with SciPy, differentiating through the loop that integrates it."""

import numpy as np
from scipy.optimize import minimize

import fuse

STEPS, DT = 1000, 0.01


def simulate(params):
    stiffness, damping, position = params
    velocity, path = 0.0, np.empty(STEPS)
    for step in range(STEPS):
        velocity = velocity - DT * (stiffness * position + damping * velocity)
        position = position + DT * velocity
        path[step] = position
    return path


@fuse.value_and_grad
def loss(params, observed):
    return np.mean((simulate(params) - observed) ** 2)


def main():
    truth = np.array([4.0, 0.3, 1.5])
    observed = simulate(truth) + np.random.default_rng(0).normal(0, 0.05, STEPS)
    fit = minimize(loss, x0=[3.5, 0.5, 1.0], args=(observed,), jac=True, method="L-BFGS-B")
    print(f"true parameters {truth}, fitted {fit.x.round(2)}, after {fit.nfev} evaluations")
    return truth, fit


if __name__ == "__main__":
    main()
