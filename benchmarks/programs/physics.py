"""Fluids, seawater and particles."""

import numpy as np

from benchmarks.programs.program import Program, sized


def _laplacian(f, h):
    return (f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * f[1:-1, 1:-1]) / h**2


def _gradient(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def cavity_flow(u, v, p, lid_speed, nu=0.05, steps=15, sweeps=25):
    h = 1 / (u.shape[0] - 1)
    dt = min(0.2 * h**2 / nu, 0.2 * h / lid_speed)
    for _ in range(steps):
        ux, uy = _gradient(u, h)
        vx, vy = _gradient(v, h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(sweeps):
            p[1:-1, 1:-1] = 0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h**2 * source)
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0
        px, py = _gradient(p, h)
        uc, vc = u[1:-1, 1:-1].copy(), v[1:-1, 1:-1].copy()
        u[1:-1, 1:-1] += dt * (nu * _laplacian(u, h) - uc * ux - vc * uy - px)
        v[1:-1, 1:-1] += dt * (nu * _laplacian(v, h) - uc * vx - vc * vy - py)
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = lid_speed
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0
    return u, v, p


def make_cavity_flow(seed, scale=1.0):
    n = sized(71, scale, 2)
    return np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.random.default_rng(seed).uniform(0.8, 1.2)


def seawater_state(salt, temp, pressure):
    """Density, expansion, contraction and sound speed from a fit with invented coefficients (pressure in dbar)."""
    s, t, p = salt, temp, pressure / 10
    r = np.sqrt(s)
    rho0 = (
        999.83
        + t * (6.8e-2 + t * (-9.1e-3 + t * (1.0e-4 + t * (-1.1e-6 + 6.5e-9 * t))))
        + s * (0.824 + t * (-4.1e-3 + t * (7.6e-5 + t * (-8.2e-7 + 5.4e-9 * t))))
        + s * r * (-5.7e-3 + t * (1.0e-4 - 1.7e-6 * t))
        + 4.8e-4 * s**2
    )
    k0 = (
        19650.0
        + t * (148.0 + t * (-2.3 + t * (1.4e-2 - 5.2e-5 * t)))
        + s * (54.7 + t * (-0.6 + t * (1.1e-2 - 6.2e-5 * t)))
        + s * r * (7.9e-2 + t * (1.6e-2 - 5.3e-4 * t))
    )
    k1 = 3.24 + t * (1.4e-3 + t * (1.2e-4 - 5.8e-7 * t)) + s * (2.3e-3 + t * (-1.1e-5 - 1.6e-6 * t)) + 1.9e-4 * s * r
    k2 = 8.5e-5 + t * (-6.1e-6 + 5.3e-8 * t) + s * (-9.9e-7 + t * (2.1e-8 + 9.2e-10 * t))
    k3 = 2.0e-9 + t * (3.0e-11 - 4.0e-13 * t) + s * (1.5e-11 + t * (-2.0e-13 + 6.0e-15 * t))
    bulk = k0 + p * (k1 + p * (k2 + p * k3))
    rho = rho0 / (1 - p / bulk)

    rho0_t = (
        6.8e-2
        + t * (-1.82e-2 + t * (3.0e-4 + t * (-4.4e-6 + 3.25e-8 * t)))
        + s * (-4.1e-3 + t * (1.52e-4 + t * (-2.46e-6 + 2.16e-8 * t)))
        + s * r * (1.0e-4 - 3.4e-6 * t)
    )
    bulk_t = (
        148.0
        + t * (-4.6 + t * (4.2e-2 - 2.08e-4 * t))
        + s * (-0.6 + t * (2.2e-2 - 1.86e-4 * t))
        + s * r * (1.6e-2 - 1.06e-3 * t)
        + p * (1.4e-3 + t * (2.4e-4 - 1.74e-6 * t) + s * (-1.1e-5 - 3.2e-6 * t))
        + p**2 * (-6.1e-6 + 1.06e-7 * t + s * (2.1e-8 + 1.84e-9 * t))
        + p**3 * (3.0e-11 - 8.0e-13 * t + s * (-2.0e-13 + 1.2e-14 * t))
    )
    rho0_s = (
        0.824
        + t * (-4.1e-3 + t * (7.6e-5 + t * (-8.2e-7 + 5.4e-9 * t)))
        + 1.5 * r * (-5.7e-3 + t * (1.0e-4 - 1.7e-6 * t))
        + 9.6e-4 * s
    )
    bulk_s = (
        54.7
        + t * (-0.6 + t * (1.1e-2 - 6.2e-5 * t))
        + 1.5 * r * (7.9e-2 + t * (1.6e-2 - 5.3e-4 * t))
        + p * (2.3e-3 + t * (-1.1e-5 - 1.6e-6 * t) + 2.85e-4 * r)
        + p**2 * (-9.9e-7 + t * (2.1e-8 + 9.2e-10 * t))
        + p**3 * (1.5e-11 + t * (-2.0e-13 + 6.0e-15 * t))
    )
    squeeze = p / (bulk * (bulk - p))
    alpha = squeeze * bulk_t - rho0_t / rho0
    beta = rho0_s / rho0 - squeeze * bulk_s
    kappa = (1 / (bulk - p) - squeeze * (k1 + p * (2 * k2 + 3 * p * k3))) * 1e-5
    cp = (
        4217.0
        + t * (-3.7 + t * (0.14 + t * (-2.7e-3 + 2.1e-5 * t)))
        + s * (-7.6 + t * (0.11 - 1.4e-3 * t))
        + s * r * (0.18 + t * (-4.1e-3 + 5.1e-5 * t))
        + p * (-0.32 + t * (8.0e-3 - 1.2e-4 * t) + 1.8e-4 * p)
    )
    sound = 1 / np.sqrt(rho * kappa - (t + 273.15) * alpha**2 / cp)
    return rho, alpha, beta, sound


def make_seawater_state(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(45, scale, 2)
    shape = (n, n, 30)
    return rng.uniform(32, 37, shape), rng.uniform(-1, 28, shape), np.linspace(0, 5000, 30) + rng.random(shape)


class StarCluster:
    def __init__(self, pos, vel, mass, softening=0.2):
        self.pos, self.vel, self.mass, self.softening = pos, vel, mass, softening
        self.time = 0.0
        self.energies = []

    def gravity(self):
        d = self.pos[None, :, :] - self.pos[:, None, :]
        inv_r = 1 / np.sqrt((d**2).sum(axis=-1) + self.softening**2)
        np.fill_diagonal(inv_r, 0)
        return (d * (self.mass * inv_r**3)[:, :, None]).sum(axis=1), -0.5 * self.mass @ inv_r @ self.mass

    def advance(self, dt, steps):
        acc, _ = self.gravity()
        for _ in range(steps):
            self.vel += 0.5 * dt * acc
            self.pos += dt * self.vel
            acc, potential = self.gravity()
            self.vel += 0.5 * dt * acc
            self.time += dt
            self.energies.append(potential + 0.5 * np.sum(self.mass[:, None] * self.vel**2))
        return self.pos, np.array(self.energies)


def make_star_cluster(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(130, scale, 2)
    return StarCluster(rng.normal(size=(n, 3)), rng.normal(0, 0.2, (n, 3)), rng.uniform(0.5, 1.5, n) / n), 0.01, 10


PROGRAMS = {
    "cavity_flow": Program(cavity_flow, make_cavity_flow, 1e-10),
    "seawater_state": Program(seawater_state, make_seawater_state, 1e-12),
    "star_cluster": Program(StarCluster.advance, make_star_cluster, 1e-10),
}
