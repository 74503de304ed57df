"""Augmented training examples, each decided by (seed, epoch, index) alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from numpy.random import Generator

from uavbench.config.schema import UNSCORED_OBJECT, Recipe
from uavbench.data import augment
from uavbench.data.augment import Example
from uavbench.data.balance import Balance
from uavbench.data.dataset import Sample
from uavbench.data.images import resize, resized_shape
from uavbench.data.raster import Window
from uavbench.data.tile_reader import TileReader
from uavbench.data.tiles import Tile, sliced

DEFAULT_CACHE_BYTES = 6 * 2**30
FOCUSED_SHARE = 0.7  # of the crops show a chosen object; the rest lie anywhere, and teach the background


def default_cache_bytes(runs_at_once: int = 1, memory: int | None = None) -> int:
    """Give one run's room for images, among runs that share `memory` bytes or else this machine's."""
    return min(DEFAULT_CACHE_BYTES, (memory or psutil.virtual_memory().total) // 4 // runs_at_once)


def too_small_share(samples: Sequence[Sample], recipe: Recipe) -> float:
    """The share of the scored boxes that are too small to be learnt, once their image is resized."""
    small, total = 0, 0
    for sample in sliced(samples, recipe.slice_size):
        shape = sample.width, sample.height
        scale = np.divide(resized_shape(*shape, recipe.size, recipe.resize), shape)
        xyxy = sample.xyxy[~sample.ignored]
        small += int((((xyxy[:, 2:] - xyxy[:, :2]) * scale).min(axis=1) <= augment.MIN_SIDE).sum())
        total += len(xyxy)
    return small / max(1, total)


class TrainingSet:
    """A split's images, cached at the input's size as far as memory allows, and augmented on request.

    With `slice_size`, each tile of a larger image counts as an image. Tiles stay on disk.
    """

    def __init__(
        self, samples: Sequence[Sample], recipe: Recipe, seed: int, cache_bytes: int | None = None
    ) -> None:
        samples = sliced(samples, recipe.slice_size)
        self.samples, self.recipe, self.seed = samples, recipe, seed
        self._balance = Balance(samples, recipe.balance_classes, seed)
        self._tiles = TileReader([sample for sample in samples if isinstance(sample, Tile)])
        whole = {index: sample for index, sample in enumerate(samples) if not isinstance(sample, Tile)}
        areas = [resized_shape(s.width, s.height, recipe.size, recipe.resize).area for s in whole.values()]
        limit = default_cache_bytes() if cache_bytes is None else cache_bytes
        cached = list(whole)[: int((3 * np.cumsum(areas) <= limit).sum())]
        # Filled now, so that forked loader workers share one copy.
        with ThreadPoolExecutor() as pool:
            self._cache = dict(zip(cached, pool.map(self._read, [whole[i] for i in cached]), strict=True))

    def __len__(self) -> int:
        return len(self.samples)

    def batches(self, epoch: int) -> list[list[tuple[int, int]]]:
        """The epoch's (epoch, index) keys, shuffled and cut into batches."""
        order = np.random.default_rng((self.seed, epoch)).permutation(len(self)).tolist()
        keys, size = [(epoch, index) for index in order], self.recipe.batch_size
        return [keys[start : start + size] for start in range(0, len(self), size)]

    def __getitem__(self, key: tuple[int, int]) -> Example:
        epoch, index = key
        # numpy pads a seed with zeros, so index 0 would otherwise repeat the shuffle's stream.
        rng = np.random.default_rng((self.seed, epoch, index + 1))
        settings = self.recipe.augment
        mixing = epoch < self.recipe.epochs - settings.close_mosaic

        example = self._placed(epoch, index, mixing, rng)
        if mixing and rng.random() < settings.mixup:
            other = self._placed(epoch, int(rng.integers(len(self))), mixing, rng)
            example = augment.mixup(example, other, rng)
        example = augment.jitter_colour(example, settings, rng)
        if rng.random() < settings.flip_vertical:
            example = augment.flip(example, horizontal=False)
        if rng.random() < settings.flip_horizontal:
            example = augment.flip(example, horizontal=True)
        if rng.random() < settings.erasing:
            example = augment.erase(example, rng)
        return example

    def mosaic_partners(self, rng: Generator) -> list[int]:
        return rng.integers(len(self), size=3).tolist()

    def _placed(self, epoch: int, index: int, mixing: bool, rng: Generator) -> Example:
        size, settings = self.recipe.size, self.recipe.augment
        is_mosaic = mixing and rng.random() < settings.mosaic
        places = [index, *self.mosaic_partners(rng)] if is_mosaic else [index]
        tiles = [self._load(image) for image in self._balance.images_at(places, epoch)]
        if crop := self.recipe.crop:
            windows = augment.quadrants(crop, rng) if is_mosaic else [(0, 0, crop.width, crop.height)]
            cuts = [self._cut(tile, window, rng) for tile, window in zip(tiles, windows, strict=True)]
            return augment.crops(cuts, crop, settings, rng)
        layout = augment.mosaic(tiles, size, rng) if is_mosaic else augment.centred(tiles[0], size)
        return augment.affine(layout, size, settings, rng)

    def _cut(self, tile: Example, window: Window, rng: Generator) -> augment.Cut:
        is_focused = len(tile.labels) and rng.random() < FOCUSED_SHARE
        return augment.Cut(tile, self._balance.pick(tile.labels, rng) if is_focused else None, window)

    def _load(self, index: int) -> Example:
        return self._cache[index] if index in self._cache else self._read(self.samples[index])

    def _read(self, sample: Sample) -> Example:
        pixels = self._tiles.read(sample) if isinstance(sample, Tile) else sample.read()
        image = resize(pixels, self.recipe.size, self.recipe.resize)
        scale = np.tile((image.shape[1] / sample.width, image.shape[0] / sample.height), 2)
        if self.recipe.ignored_regions == "mask":
            regions = sample.ignored & (sample.labels != UNSCORED_OBJECT)
            image = augment.mask(image, sample.xyxy[regions] * scale, sample.xyxy[~sample.ignored] * scale)
        # A repeated row would be two objects competing for the same anchors.
        rows = np.unique(np.column_stack([sample.xyxy, sample.labels])[~sample.ignored], axis=0)
        return Example(image, rows[:, :4] * scale, rows[:, 4].astype(np.int64))
