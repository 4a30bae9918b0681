"""Clustering, classification and neural networks."""

import logging

import numpy as np
from scipy import linalg, special

from benchmarks.programs.program import Program, sized

log = logging.getLogger(__name__)


def _blobs(rng, n, k, dims):
    labels = np.arange(n) % k
    return rng.normal(0, 2, (k, dims))[labels] + rng.normal(size=(n, dims)), labels


def _softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _layer_norm(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def kmeans(X, k, rng, tol=1e-4, max_iter=100):
    if k > len(X):
        raise ValueError(f"cannot find {k} clusters in {len(X)} points")
    centers = X[rng.choice(len(X), k, replace=False)]
    for _ in range(max_iter):
        distances = ((X[:, None, :] - centers[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        new = np.array([X[labels == j].mean(axis=0) if np.any(labels == j) else centers[j] for j in range(k)])
        shift = np.linalg.norm(new - centers)
        centers = new
        if shift < tol:
            break
    return centers, labels, distances.min(axis=1).sum()


def make_kmeans(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return _blobs(rng, sized(2000, scale), 6, 6)[0], 6, rng


def gaussian_mixture(X, means, tol=1e-4, max_iter=15):
    n, d = X.shape
    k = len(means)
    weights, covs = np.full(k, 1 / k), [np.eye(d) for _ in range(k)]
    history = []
    for i in range(max_iter):
        log_p = np.empty((n, k))
        for j in range(k):
            chol = linalg.cholesky(covs[j], lower=True)
            y = linalg.solve_triangular(chol, (X - means[j]).T, lower=True)
            log_p[:, j] = np.log(weights[j]) - np.log(np.diag(chol)).sum() - 0.5 * (y**2).sum(axis=0)
        norm = special.logsumexp(log_p, axis=1)
        history.append(norm.mean() - 0.5 * d * np.log(2 * np.pi))
        log.debug("iteration %d: log likelihood %.5f", i, history[-1])
        if i > 0 and abs(history[-1] - history[-2]) < tol:
            break
        resp = np.exp(log_p - norm[:, None])
        counts = resp.sum(axis=0)
        weights, means = counts / n, resp.T @ X / counts[:, None]
        for j in range(k):
            centered = X - means[j]
            covs[j] = (resp[:, j] * centered.T) @ centered / counts[j] + 1e-3 * np.eye(d)
    return weights, means, history


def make_gaussian_mixture(seed, scale=1.0):
    X, _ = _blobs(np.random.default_rng(seed), sized(1500, scale, least=60), 4, 5)
    return X, X[:4].copy()


class Classifier:
    def __init__(self, rng, n_in, n_hidden, n_out):
        self.rng = rng
        self.params = {
            "w1": rng.normal(0, n_in**-0.5, (n_in, n_hidden)),
            "b1": np.zeros(n_hidden),
            "w2": rng.normal(0, n_hidden**-0.5, (n_hidden, n_out)),
            "b2": np.zeros(n_out),
        }
        self.m = {name: np.zeros_like(p) for name, p in self.params.items()}
        self.v = {name: np.zeros_like(p) for name, p in self.params.items()}
        self.step = 0
        self.losses = []

    def fit(self, X, y, epochs=2, batch_size=64, lr=1e-3, verbose=False):
        p = self.params
        for epoch in range(epochs):
            order = self.rng.permutation(len(X))
            for start in range(0, len(X), batch_size):
                batch = order[start : start + batch_size]
                xb, yb = X[batch], y[batch]
                hidden = np.tanh(xb @ p["w1"] + p["b1"])
                probs = _softmax(hidden @ p["w2"] + p["b2"])
                self.losses.append(float(-np.log(probs[np.arange(len(yb)), yb]).mean()))
                probs[np.arange(len(yb)), yb] -= 1
                probs /= len(yb)
                back = probs @ p["w2"].T * (1 - hidden**2)
                grads = {"w1": xb.T @ back, "b1": back.sum(0), "w2": hidden.T @ probs, "b2": probs.sum(0)}
                self.step += 1
                for name, g in grads.items():
                    self.m[name] = 0.9 * self.m[name] + 0.1 * g
                    self.v[name] = 0.999 * self.v[name] + 0.001 * g**2
                    m_hat, v_hat = self.m[name] / (1 - 0.9**self.step), self.v[name] / (1 - 0.999**self.step)
                    p[name] -= lr * m_hat / (np.sqrt(v_hat) + 1e-8)
            if verbose:
                print(f"epoch {epoch}: loss {self.losses[-1]:.4f}")
        return p, self.losses


def make_classifier(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return Classifier(rng, 32, 96, 10), *_blobs(rng, sized(1600, scale), 10, 32)


class Transformer:
    def __init__(self, rng, vocab=500, width=96, heads=4, depth=3, context=1024):
        def init(*shape):
            return (rng.normal(size=shape) / np.sqrt(width)).astype(np.float32)

        self.heads = heads
        self.embedding, self.positions = init(vocab, width), init(context, width)
        self.layers = [
            (init(width, 3 * width), init(width, width), init(width, 4 * width), init(4 * width, width))
            for _ in range(depth)
        ]
        self.cache = [None] * depth
        self.length = 0

    def attend(self, layer, qkv):
        n = len(qkv)
        q, k, v = (part.reshape(n, self.heads, -1).transpose(1, 0, 2) for part in np.split(qkv, 3, axis=-1))
        if self.cache[layer] is not None:
            k = np.concatenate([self.cache[layer][0], k], axis=1)
            v = np.concatenate([self.cache[layer][1], v], axis=1)
        self.cache[layer] = (k, v)
        scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
        if n > 1:
            scores = np.where(np.tri(n, k.shape[1], self.length, dtype=bool), scores, -np.inf)
        return (_softmax(scores) @ v).transpose(1, 0, 2).reshape(n, -1)

    def forward(self, tokens):
        if self.length + len(tokens) > len(self.positions):
            raise ValueError("context is full")
        x = self.embedding[tokens] + self.positions[self.length : self.length + len(tokens)]
        for i, (w_qkv, w_out, w_up, w_down) in enumerate(self.layers):
            x = x + self.attend(i, _layer_norm(x) @ w_qkv) @ w_out
            h = _layer_norm(x) @ w_up
            x = x + (0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h**3)))) @ w_down
        self.length += len(tokens)
        return _layer_norm(x[-1]) @ self.embedding.T

    def generate(self, prompt, n_tokens):
        logits = self.forward(prompt)
        tokens = []
        for _ in range(n_tokens):
            tokens.append(int(np.argmax(logits)))
            logits = self.forward(np.array(tokens[-1:]))
        return tokens, logits


def make_transformer(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return Transformer(rng), rng.integers(0, 500, sized(16, scale, least=3)), sized(16, scale, least=2)


PROGRAMS = {
    "kmeans": Program(kmeans, make_kmeans, 1e-10),
    "gaussian_mixture": Program(gaussian_mixture, make_gaussian_mixture, 1e-8),
    "classifier_training": Program(Classifier.fit, make_classifier, 1e-8),
    "transformer": Program(Transformer.generate, make_transformer, 1e-4),
}
