"""Filtering, restoring and measuring images."""

import logging

import numpy as np
from scipy import ndimage

from benchmarks.programs.program import Program, sized

log = logging.getLogger(__name__)


def convolution(images, kernels, bias, stride=1, padding=1):
    size, _, channels, filters = kernels.shape
    if images.shape[-1] != channels:
        raise ValueError(f"expected {channels} channels, got {images.shape[-1]}")
    x = np.pad(images, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    height, width = (x.shape[1] - size) // stride + 1, (x.shape[2] - size) // stride + 1
    out = np.zeros((len(x), height, width, filters), dtype=x.dtype)
    for i in range(height):
        for j in range(width):
            window = x[:, i * stride : i * stride + size, j * stride : j * stride + size, :]
            out[:, i, j] = np.sum(window[..., None] * kernels, axis=(1, 2, 3))
    return np.maximum(out + bias, 0)


def make_convolution(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(24, scale, 2, least=4)
    return tuple(rng.standard_normal(shape, dtype=np.float32) for shape in [(8, n, n, 3), (3, 3, 3, 16), 16])


def _otsu(image, bins=128):
    counts, edges = np.histogram(image, bins)
    centers = (edges[:-1] + edges[1:]) / 2
    share = np.cumsum(counts)[:-1] / image.size
    moment = np.cumsum(counts * centers) / image.size
    return edges[1 + np.argmax((moment[-1] * share - moment[:-1]) ** 2 / (share * (1 - share)))]


def measure_cells(image, min_area=12):
    image = image.astype(np.float64)
    image = (image - image.min()) / np.ptp(image)
    smooth = ndimage.gaussian_filter(image, 1.5)
    labels, found = ndimage.label(ndimage.binary_opening(smooth > _otsu(smooth)))
    rows, cols = np.nonzero(labels)
    _, index, area = np.unique(labels[rows, cols], return_inverse=True, return_counts=True)
    keep = area >= min_area
    log.info("kept %d of %d objects", keep.sum(), found)
    centroid = np.column_stack([np.bincount(index, rows), np.bincount(index, cols)]) / area[:, None]
    intensity = np.bincount(index, image[rows, cols]) / area - np.median(image[labels == 0])
    return {"area": area[keep], "centroid": centroid[keep], "intensity": intensity[keep]}


def _scene(rng, n):
    spots = ndimage.gaussian_filter(rng.normal(size=(n, n)), 4)
    return 0.2 + 0.6 * (spots > np.quantile(spots, 0.8)) + rng.normal(0, 0.04, (n, n))


def make_measure_cells(seed, scale=1.0):
    return ((1000 + 3000 * _scene(np.random.default_rng(seed), sized(400, scale, 2))).astype(np.uint16),)


def total_variation_denoise(image, weight=0.1, tol=5e-4, max_iter=60, verbose=False):
    px, py = np.zeros_like(image), np.zeros_like(image)
    energies = []
    for i in range(max_iter):
        out = image - (px - np.roll(px, 1, axis=1) + py - np.roll(py, 1, axis=0))
        gx = np.diff(out, axis=1, append=out[:, -1:])
        gy = np.diff(out, axis=0, append=out[-1:])
        magnitude = np.sqrt(gx**2 + gy**2)
        damping = 1 + 0.25 * magnitude / weight
        px, py = (px - 0.25 * gx) / damping, (py - 0.25 * gy) / damping
        energies.append(np.mean(0.5 * (out - image) ** 2 + weight * magnitude))
        if verbose:
            print(f"{i:3d} {energies[-1]:.6f}")
        if i > 0 and abs(energies[-2] - energies[-1]) < tol * energies[0]:
            break
    return out, energies


def make_total_variation_denoise(seed, scale=1.0):
    return (_scene(np.random.default_rng(seed), sized(200, scale, 2)),)


def rectify(photo, homography, gamma=2.2):
    h, w, _ = photo.shape
    ys, xs = np.mgrid[:h, :w]
    try:
        inverse = np.linalg.inv(homography)
    except np.linalg.LinAlgError as error:
        raise ValueError("degenerate homography") from error
    x, y, z = inverse @ np.stack([xs.ravel(), ys.ravel(), np.ones(h * w)])
    x, y = x / z, y / z
    valid = (x >= 0) & (x < w - 1) & (y >= 0) & (y < h - 1)
    x, y = x[valid], y[valid]
    x0, y0 = x.astype(int), y.astype(int)
    fx, fy = (x - x0)[:, None], (y - y0)[:, None]
    linear = (photo / 255.0) ** gamma
    top = linear[y0, x0] * (1 - fx) + linear[y0, x0 + 1] * fx
    bottom = linear[y0 + 1, x0] * (1 - fx) + linear[y0 + 1, x0 + 1] * fx
    out = np.zeros((h * w, 3))
    out[valid] = top * (1 - fy) + bottom * fy
    return out.reshape(h, w, 3) ** (1 / gamma)


def make_rectify(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(240, scale, 2)
    homography = np.eye(3) + rng.normal(size=(3, 3)) * [[0.05, 0.05, 2], [0.05, 0.05, 2], [1e-4, 1e-4, 0]]
    return rng.integers(1, 256, (n, n, 3), dtype=np.uint8), homography


def reconstruct_slice(sinogram, angles):
    n_angles, n = sinogram.shape
    if len(angles) != n_angles:
        raise ValueError("one angle is needed for each projection")
    ramp = np.fft.rfftfreq(2 * n)
    filtered = np.fft.irfft(np.fft.rfft(sinogram, 2 * n) * ramp * np.sinc(ramp))[:, :n]
    axis = np.arange(n) - (n - 1) / 2
    x, y = np.meshgrid(axis, axis)
    image = np.zeros((n, n))
    for projection, theta in zip(filtered, np.deg2rad(angles)):
        image += np.interp(x * np.cos(theta) + y * np.sin(theta), axis, projection)
    image[x**2 + y**2 > (n / 2) ** 2] = 0
    return image * np.pi / n_angles


def make_reconstruct_slice(seed, scale=1.0):
    return np.random.default_rng(seed).random((90, sized(128, scale, 2))), np.linspace(0, 180, 90, endpoint=False)


PROGRAMS = {
    "convolution": Program(convolution, make_convolution, 1e-5),
    "measure_cells": Program(measure_cells, make_measure_cells, 1e-10),
    "total_variation_denoise": Program(total_variation_denoise, make_total_variation_denoise, 1e-10),
    "rectify": Program(rectify, make_rectify, 1e-9),
    "reconstruct_slice": Program(reconstruct_slice, make_reconstruct_slice, 1e-10),
}
