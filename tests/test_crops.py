"""Training on crops, quarter turns, and sampling that favours rare classes."""

from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_augment import bright_extent, samples, seeds, white_box

from uavbench.config.schema import Augmentation, Recipe
from uavbench.config.sizes import Size
from uavbench.data import augment
from uavbench.data.augment import Cut, Example
from uavbench.data.balance import Balance
from uavbench.data.dataset import Sample
from uavbench.data.images import GREY
from uavbench.data.training_set import TrainingSet

PLAIN = {"hue": 0, "saturation": 0, "brightness": 0}


def crop(source, settings, seed, focus=0, side=64):
    cut = Cut(source, focus, (0, 0, side, side))
    return augment.crops([cut], Size.square(side), settings, np.random.default_rng(seed))


@given(seeds, st.integers(0, 276), st.integers(0, 180))
def test_a_crop_shows_its_whole_object_and_no_padding(seed, x, y):
    found = crop(white_box(300, 200, (x, y, x + 24, y + 20)), Augmentation(turns=True), seed)
    assert found.xyxy[0] == pytest.approx(bright_extent(found.image), abs=1)
    width, height = sorted(found.xyxy[0, 2:] - found.xyxy[0, :2], reverse=True)
    assert width / height == pytest.approx(24 / 20)
    assert not (found.image == GREY).all(axis=(1, 2)).any()


@given(seeds)
def test_boxes_follow_pixels_into_a_rotated_crop(seed):
    settings = Augmentation(scale=0.3, degrees=180, shear=10, turns=True)
    found = crop(white_box(300, 200, (140, 90, 164, 110)), settings, seed)
    assert found.xyxy[0] == pytest.approx(bright_extent(found.image), abs=1.6)


def test_a_crop_is_at_the_scale_of_the_resized_image(tmp_path):
    settings = {"mosaic": 0, "scale": 0, **PLAIN}
    recipe = Recipe(image_size=384, crop_size="160x128", augment=settings)
    examples = [TrainingSet(samples(tmp_path), recipe, 0)[0, index] for index in range(6)]
    assert {example.image.shape for example in examples} == {(128, 160, 3)}
    sides = np.concatenate([example.xyxy[:, 2:] - example.xyxy[:, :2] for example in examples])
    assert sides.max(axis=0) == pytest.approx([96, 80])  # twice the file's 48 by 40


@given(seeds)
def test_each_quadrant_keeps_its_own_boxes(seed):
    rng, size = np.random.default_rng(seed), Size(160, 128)
    cuts = [Cut(white_box(), 0, window) for window in augment.quadrants(size, rng)]
    found = augment.crops(cuts, size, Augmentation(scale=0.2, turns=True), rng)
    assert len(found.labels) == 4
    for box, (left, top, right, bottom) in zip(found.xyxy, (cut.window for cut in cuts), strict=True):
        seen = bright_extent(found.image[top:bottom, left:right])
        assert box - [left, top, left, top] == pytest.approx(seen, abs=1)


def test_a_box_that_is_mostly_outside_its_crop_is_dropped():
    source = Example(
        np.zeros((64, 200, 3), np.uint8), np.array([[0.0, 0, 64, 64], [58, 0, 88, 30]]), np.arange(2)
    )
    assert crop(source, Augmentation(scale=0), 0).labels.tolist() == [0]


def test_turns_and_a_flip_give_all_eight_symmetries(tmp_path):
    image = np.zeros((64, 64, 3), np.uint8)
    image[4:12, 20:40] = 255
    cv2.imwrite(str(tmp_path / "a.png"), image)
    sample = Sample(
        "a", tmp_path / "a.png", 64, 64, np.array([[20.0, 4, 40, 12]]), np.zeros(1, int), np.zeros(1, bool)
    )
    settings = {"mosaic": 0, "scale": 0, "translate": 0, "turns": True, **PLAIN}
    examples = TrainingSet([sample], Recipe(image_size=64, augment=settings), 0)
    found = [examples[epoch, 0] for epoch in range(60)]
    assert all(example.xyxy[0].tolist() == bright_extent(example.image) for example in found)
    assert len({tuple(example.xyxy[0]) for example in found}) == 8


@given(seeds)
def test_passing_over_the_grey_changes_no_pixel(seed):
    rng = np.random.default_rng(seed)
    tiles = [Example(rng.integers(0, 256, (50, 96, 3), np.uint8), np.zeros((0, 4)), np.zeros(0, int))] * 4
    size, settings = Size.square(96), Augmentation(degrees=30 * (seed % 2))
    placed = augment.affine(augment.mosaic(tiles, size, rng), size, settings, rng)
    whole = Example(placed.image, placed.xyxy, placed.labels)
    quick, plain = (augment.jitter_colour(e, settings, np.random.default_rng(1)) for e in (placed, whole))
    assert np.array_equal(quick.image, plain.image)


@given(seeds)
def test_a_warp_through_four_channels_gives_the_same_pixels(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.integers(0, 256, (120, 150, 3), np.uint8), np.zeros((30, 40, 3), np.uint8)
    linear = rng.uniform(0.3, 3) * np.linalg.matrix_power([[0, 1], [-1, 0]], seed % 4)
    matrix = np.column_stack([linear, [20, 15] - linear @ rng.uniform(0, [150, 120])])
    augment._warp_upright(source, matrix, target)
    assert np.array_equal(target, cv2.warpAffine(source, matrix, (40, 30), borderMode=cv2.BORDER_REPLICATE))


def labelled(*label_lists):
    return [
        Sample("a", None, 8, 8, np.ones((len(own), 4)), np.array(own, int), np.zeros(len(own), bool))
        for own in label_lists
    ]


def test_images_of_a_rare_class_come_more_often_and_none_is_left_out():
    balance = Balance(labelled(*[[0]] * 15, [0, 1], []), 0.5, seed=0)
    epochs = [Counter(balance.images_at(list(range(17)), epoch)) for epoch in range(200)]
    assert {epoch[15] for epoch in epochs} == {3, 4}  # its weight is 4 of 20, in an epoch of 17
    assert [np.mean([epoch[image] for epoch in epochs]) for image in (0, 16)] == pytest.approx(
        [0.85] * 2, abs=0.08
    )
    rng = np.random.default_rng(0)
    assert np.mean([balance.pick(np.array([0, 1]), rng) for _ in range(1000)]) == pytest.approx(0.8, abs=0.04)


def test_without_balancing_each_image_keeps_its_place():
    assert Balance(labelled([0], [0], [1]), 0, seed=0).images_at([2, 0, 1], 5) == [2, 0, 1]
