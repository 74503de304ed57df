"""Simulated fog, motion blur, low light, noise and JPEG artefacts. None of them moves an object."""

import functools
import math
import zlib
from collections.abc import Callable
from statistics import NormalDist

import cv2
import numpy as np
from numpy.random import RandomState  # NumPy keeps its stream from release to release
from numpy.typing import NDArray

from uavbench.config.conditions import kind_and_strength
from uavbench.data.dataset import Sample
from uavbench.data.images import Image

# A value for each of the three strengths.
FOG_TRANSMISSION = (0.7, 0.5, 0.3)  # the share of an object's light that reaches the camera
BLUR_LENGTH = (0.005, 0.01, 0.02)  # as a share of the image's longer side
EXPOSURE = (1 / 4, 1 / 16, 1 / 64)
NOISE_DEVIATION = (8, 16, 32)  # of 255
JPEG_QUALITY = (40, 20, 10)

FOG_BRIGHTNESS = 230
GAMMA = 2.2
FULL_WELL = 4000  # the electrons in a white pixel
READ_NOISE = 2  # electrons
ROWS_AT_ONCE = 256  # so that a large scene needs little memory for its floats

Pixels = NDArray[np.floating]


def read_under(condition: str, sample: Sample) -> Image:
    """Read the sample's image as it would look under a condition such as `fog-2`."""
    return degraded(sample.read(), condition, sample.id)


def degraded(image: Image, condition: str, image_id: str) -> Image:
    """Apply a condition. The image's id is the seed, so that every model sees the same pixels."""
    kind, strength = kind_and_strength(condition)
    # The strengths of one kind share their draws, and so differ in nothing but the strength.
    random = RandomState(zlib.crc32(f"{kind}/{image_id}".encode(errors="replace")))
    change, amounts = _CHANGES[kind]
    return change(image, amounts[strength - 1], random)


def _fog(image: Image, transmission: float, random: RandomState) -> Image:
    """Koschmieder's law, with a fog whose thickness changes smoothly across the image."""
    thickness = random.uniform(0.7, 1.3, (4, 4))
    size = image.shape[1], image.shape[0]
    passed = cv2.resize((transmission**thickness).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return _by_rows(
        image, lambda pixels, rows: FOG_BRIGHTNESS + (pixels - FOG_BRIGHTNESS) * passed[rows, :, None]
    )


def _motion_blur(image: Image, share: float, random: RandomState) -> Image:
    """The mean over a straight path in a random direction, with its middle at the object's place."""
    length, angle = share * max(image.shape[:2]), random.uniform(0, math.pi)
    radius = math.ceil(length / 2)
    path = np.linspace(-length / 2, length / 2, 8 * radius + 1)[:, None]
    taps = np.arange(-radius, radius + 1)
    # Each point of the path is shared among its four nearest pixels.
    across = np.maximum(0, 1 - abs(taps - path * math.cos(angle)))
    down = np.maximum(0, 1 - abs(taps - path * math.sin(angle)))
    return np.asarray(cv2.filter2D(image, -1, down.T @ across / len(path)), np.uint8)


def _low_light(image: Image, exposure: float, random: RandomState) -> Image:
    """A shorter exposure, with a sensor's shot noise and read noise."""
    channels = _noisy_channels(image)

    def darken(pixels: Pixels, _: slice) -> Pixels:
        electrons = (pixels / 255) ** GAMMA * exposure * FULL_WELL
        noise = np.sqrt(electrons + READ_NOISE**2) * _normal(random, (*pixels.shape[:2], channels))
        return 255 * (np.maximum(electrons + noise, 0) / FULL_WELL) ** (1 / GAMMA)

    return _by_rows(image, darken)


def _noise(image: Image, deviation: float, random: RandomState) -> Image:
    channels = _noisy_channels(image)
    return _by_rows(
        image, lambda pixels, _: pixels + deviation * _normal(random, (*pixels.shape[:2], channels))
    )


def _jpeg(image: Image, quality: float, _random: RandomState) -> Image:
    _, encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.uint8)


def _normal(random: RandomState, shape: tuple[int, ...]) -> Pixels:
    """Draw from a table, since RandomState's own normal values take longer than a small model does."""
    quantiles = _normal_quantiles()
    return quantiles.take(random.randint(len(quantiles), size=shape, dtype=np.uint16))


@functools.cache
def _normal_quantiles() -> Pixels:
    return np.array(NormalDist().quantiles(2**14 + 1), np.float32)


def _noisy_channels(image: Image) -> int:
    """A grey image, such as a thermal one, has one sensor value for each pixel and must stay grey."""
    return 1 if (image == image[..., :1]).all() else 3


def _by_rows(image: Image, change: Callable[[Pixels, slice], Pixels]) -> Image:
    result = np.empty_like(image)
    for top in range(0, len(image), ROWS_AT_ONCE):
        rows = slice(top, top + ROWS_AT_ONCE)
        result[rows] = change(image[rows].astype(np.float32), rows).round().clip(0, 255)
    return result


_CHANGES: dict[str, tuple[Callable[[Image, float, RandomState], Image], tuple[float, ...]]] = {
    "fog": (_fog, FOG_TRANSMISSION),
    "motion-blur": (_motion_blur, BLUR_LENGTH),
    "low-light": (_low_light, EXPOSURE),
    "noise": (_noise, NOISE_DEVIATION),
    "jpeg": (_jpeg, JPEG_QUALITY),
}
