"""Option pricing and portfolio risk."""

import logging

import numpy as np
from scipy import linalg, special

from benchmarks.programs.program import Program, sized

log = logging.getLogger(__name__)


def asian_option(rng, spot, strike, rate, vol, maturity, n_paths, n_steps=50):
    if vol <= 0 or maturity <= 0:
        raise ValueError("volatility and maturity must be positive")
    dt = maturity / n_steps
    z = rng.standard_normal((n_paths // 2, n_steps))
    z = np.concatenate([z, -z])
    paths = spot * np.exp(np.cumsum((rate - 0.5 * vol**2) * dt + vol * np.sqrt(dt) * z, axis=1))
    payoff = np.exp(-rate * maturity) * np.maximum(paths.mean(axis=1) - strike, 0.0)
    pairs = payoff.reshape(2, -1).mean(axis=0)
    return pairs.mean(), pairs.std(ddof=1) / np.sqrt(len(pairs))


def make_asian_option(seed, scale=1.0):
    return np.random.default_rng(seed), 100.0, 105.0, 0.03, 0.25, 1.0, sized(14000, scale)


def _call_and_vega(spot, strike, t, rate, vol):
    d1 = (np.log(spot / strike) + (rate + vol**2 / 2) * t) / (vol * np.sqrt(t))
    d2 = d1 - vol * np.sqrt(t)
    price = spot * special.ndtr(d1) - strike * np.exp(-rate * t) * special.ndtr(d2)
    return price, spot * np.sqrt(t / (2 * np.pi)) * np.exp(-(d1**2) / 2)


def implied_volatility(quotes, spot, strike, t, rate, tol=1e-10):
    if np.any(quotes <= 0):
        raise ValueError("quotes must be positive")
    vol = np.full_like(quotes, 0.4)
    active = np.ones(len(quotes), dtype=bool)
    for _ in range(50):
        price, vega = _call_and_vega(spot, strike[active], t[active], rate, vol[active])
        error = price - quotes[active]
        vol[active] = np.clip(vol[active] - error / vega, 0.01, 3.0)
        active[active] = np.abs(error) > tol
        if not active.any():
            break
    else:
        log.warning("%d quotes did not converge", active.sum())
    return vol


def make_implied_volatility(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(30000, scale)
    strike, t = rng.uniform(80, 125, n), rng.uniform(0.3, 2, n)
    return _call_and_vega(100.0, strike, t, 0.02, rng.uniform(0.15, 0.6, n))[0], 100.0, strike, t, 0.02


def minimum_variance_backtest(prices, window=120, hold=10, shrinkage=0.2, cost=5e-4):
    returns = prices[1:] / prices[:-1] - 1
    n_days, n_assets = returns.shape
    weights = np.zeros(n_assets)
    daily, turnover = [], []
    for day in range(window, n_days, hold):
        cov = np.cov(returns[day - window : day], rowvar=False)
        cov = (1 - shrinkage) * cov + shrinkage * np.diag(np.diag(cov))
        try:
            target = linalg.cho_solve(linalg.cho_factor(cov), np.ones(n_assets))
        except linalg.LinAlgError:
            log.warning("singular covariance on day %d", day)
            target = np.ones(n_assets)
        target /= target.sum()
        turnover.append(np.abs(target - weights).sum())
        weights = target
        pnl = returns[day : day + hold] @ weights
        pnl[0] -= cost * turnover[-1]
        daily.append(pnl)
    pnl = np.concatenate(daily)
    equity = np.cumprod(1 + pnl)
    return {
        "equity": equity,
        "sharpe": np.sqrt(252) * pnl.mean() / pnl.std(),
        "drawdown": (1 - equity / np.maximum.accumulate(equity)).max(),
        "turnover": np.mean(turnover),
    }


def make_minimum_variance_backtest(seed, scale=1.0):
    rng, days = np.random.default_rng(seed), 130 + sized(700, scale)
    return (50 * np.exp(np.cumsum(rng.normal(3e-4, 0.01, (days, 1)) + rng.normal(0, 0.015, (days, 50)), axis=0)),)


PROGRAMS = {
    "asian_option": Program(asian_option, make_asian_option, 1e-10),
    "implied_volatility": Program(implied_volatility, make_implied_volatility, 1e-9),
    "minimum_variance_backtest": Program(minimum_variance_backtest, make_minimum_variance_backtest, 1e-9),
}
