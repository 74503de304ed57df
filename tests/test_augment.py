from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavbench.config.schema import Augmentation, Recipe
from uavbench.config.sizes import Size
from uavbench.data import augment
from uavbench.data.augment import Example
from uavbench.data.dataset import Sample
from uavbench.data.images import read_image, to_input_size
from uavbench.data.synthetic import scene
from uavbench.data.training_set import TrainingSet

seeds = st.integers(0, 10**6)


def white_box(width=96, height=64, box=(30, 20, 54, 40)):
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    return Example(image, np.array([box], float), np.array([1]))


def bright_extent(image):
    rows, columns = np.nonzero(image[..., 0] > 128)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def samples(folder, count=6):
    example = white_box(192, 128, (60, 40, 108, 80))
    cv2.imwrite(str(folder / "a.png"), example.image)
    xyxy = np.array([[60, 40, 108, 80], [60, 40, 108, 80], [0, 0, 30, 30]], float)
    return [
        Sample("a", folder / "a.png", 192, 128, xyxy, np.array([1, 1, 0]), np.array([False, False, True]))
    ] * count


@given(seeds)
def test_boxes_follow_pixels_through_an_affine_map(seed):
    settings = Augmentation(scale=0.3, degrees=180, shear=10)
    moved = augment.affine(
        augment.centred(white_box(), Size.square(96)), Size.square(96), settings, np.random.default_rng(seed)
    )
    assert moved.xyxy[0] == pytest.approx(bright_extent(moved.image), abs=1.6)


@given(seeds)
def test_scaling_shifts_no_box_by_a_fraction_of_a_pixel(seed):
    example = white_box(256, 256, (110, 116, 134, 136))
    example.image[:] = cv2.GaussianBlur(example.image, (0, 0), 2)  # a hard edge would alias
    moved = augment.affine(
        augment.centred(example, Size.square(256)),
        Size.square(96),
        Augmentation(),
        np.random.default_rng(seed),
    )
    moments = cv2.moments(moved.image[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    assert moved.xyxy.reshape(2, 2).mean(axis=0) == pytest.approx(centre, abs=0.03)


@given(seeds)
def test_mosaic_boxes_cover_exactly_the_objects(seed):
    rng = np.random.default_rng(seed)
    layout = augment.mosaic([white_box(), white_box(64, 96)] * 2, Size.square(96), rng)
    result = augment.affine(layout, Size.square(192), Augmentation(scale=0, translate=0), rng)
    covered = np.zeros((192, 192), bool)
    for x1, y1, x2, y2 in result.xyxy.astype(int):
        covered[y1:y2, x1:x2] = True
    white = result.image[..., 0] == 255
    assert white[covered].all()
    assert not (white & ~covered)[2:-2, 2:-2].any()  # a sliver at the canvas's edge is no box


@given(seeds, st.sampled_from([0, 30]))
def test_a_mosaic_drawn_in_one_pass_equals_a_warped_canvas_but_for_its_seams(seed, degrees):
    rng = np.random.default_rng(seed)
    tiles = [replace(white_box(), image=scene(96, 64, rng).image) for _ in range(4)]
    layout, canvas = augment.mosaic(tiles, Size.square(96), rng), np.full((400, 400, 3), 114, np.uint8)
    for tile, (left, top) in zip(tiles, layout.origins + 100, strict=True):
        canvas[top : top + 64, left : left + 96] = tile.image
    whole = augment.centred(replace(white_box(), image=canvas[100:292, 100:292]), Size.square(192))
    drawn, warped = (
        augment.affine(
            source, Size.square(96), Augmentation(degrees=degrees), np.random.default_rng(seed)
        ).image
        for source in (layout, whole)
    )
    assert (cv2.absdiff(drawn, warped).max(axis=2) > 1).mean() < 0.07


@pytest.mark.parametrize("gain", [0.3, 1])
@given(seeds)
def test_hue_goes_round_the_circle(gain, seed):
    magenta = replace(white_box(), image=np.full((2, 40, 3), (255, 0, 85), np.uint8))  # a hue of 170
    settings = Augmentation(hue=gain, saturation=0, brightness=0)
    turned = augment.jitter_colour(magenta, settings, np.random.default_rng(seed)).image
    expected = 170 * (1 + gain * np.random.default_rng(seed).uniform(-1, 1, 3)[0])
    assert abs((cv2.cvtColor(turned, cv2.COLOR_RGB2HSV)[..., 0] - expected + 90) % 180 - 90).max() < 1.5


@pytest.mark.parametrize(("horizontal", "expected"), [(True, [42, 20, 66, 40]), (False, [30, 24, 54, 44])])
def test_flips(horizontal, expected):
    flipped = augment.flip(white_box(), horizontal=horizontal)
    assert flipped.xyxy[0].tolist() == bright_extent(flipped.image) == expected


@given(seeds)
def test_erasing_drops_a_box_only_when_it_is_mostly_gone(seed):
    original = white_box()
    erased = augment.erase(original, np.random.default_rng(seed))
    changed = (erased.image != original.image).any(axis=2)
    assert 0.01 < changed.mean() < 0.35
    assert len(erased.labels) == (changed[20:40, 30:54].mean() <= 0.5)


def test_mixup_blends_images_and_unites_labels():
    mixed = augment.mixup(white_box(), white_box(box=(0, 0, 9, 9)), np.random.default_rng(0))
    assert len(mixed.labels) == 2
    assert int(mixed.image[30, 40, 0]) + int(mixed.image[4, 4, 0]) == pytest.approx(255, abs=1)


def test_brightness_alone_scales_all_channels_alike():
    example = Example(np.full((2, 2, 3), (120, 60, 30), np.uint8), np.zeros((0, 4)), np.zeros(0, int))
    pixel = augment.jitter_colour(example, Augmentation(hue=0, saturation=0), np.random.default_rng(0)).image[
        0, 0
    ]
    assert pixel[0] != 120
    assert pixel / pixel[0] == pytest.approx([1, 0.5, 0.25], abs=0.02)


def test_without_augmentation_an_example_is_the_letterboxed_image_less_ignored_and_repeated_boxes(tmp_path):
    nothing = Augmentation(
        mosaic=0, scale=0, translate=0, hue=0, saturation=0, brightness=0, flip_horizontal=0
    )
    data = samples(tmp_path)
    example = TrainingSet(data, Recipe(image_size=96, augment=nothing), 0)[0, 0]
    square, placement = to_input_size(data[0].read(), Size.square(96))
    assert (example.image == square).all()
    assert example.xyxy.tolist() == [[30, 36, 54, 56]]
    assert placement.to_original(example.xyxy).tolist() == [[60, 40, 108, 80]]


def test_examples_depend_on_seed_epoch_and_index_alone(tmp_path):
    recipe = Recipe(image_size=96, batch_size=4, augment=Augmentation(mixup=0.5, erasing=0.5))
    first, other = (TrainingSet(samples(tmp_path), recipe, seed) for seed in (0, 1))
    uncached = TrainingSet(samples(tmp_path), recipe, 0, cache_bytes=int(2.5 * 96 * 64 * 3))
    assert len(uncached._cache) == 2
    distinct = [first[0, 0], first[0, 1], first[1, 0], other[0, 0]]
    assert len({example.image.tobytes() for example in distinct}) == 4
    assert (first[1, 0].image == uncached[1, 0].image).all()
    assert [len(batch) for batch in first.batches(3)] == [4, 2]
    assert sorted(key for batch in first.batches(3) for key in batch) == [(3, index) for index in range(6)]


def test_mosaic_and_mixup_stop_for_the_last_epochs(tmp_path):
    recipe = Recipe(image_size=96, epochs=5, augment=Augmentation(mixup=1, close_mosaic=2))
    examples = TrainingSet(samples(tmp_path), recipe, 0)
    most_boxes = [max(len(examples[epoch, index].labels) for index in range(6)) for epoch in range(5)]
    assert [count > 1 for count in most_boxes] == [True, True, True, False, False]


def test_boxes_in_the_padding_are_clipped_to_the_image():
    _, placement = to_input_size(np.zeros((100, 400, 3), np.uint8), Size.square(64))
    assert placement.to_original(np.array([[-5.0, 0, 32, 64]])).tolist() == [[0, 0, 200, 100]]


def test_a_16_bit_thermal_image_keeps_its_contrast(tmp_path):
    cv2.imwrite(str(tmp_path / "t.png"), np.linspace(7000, 8020, 256).astype(np.uint16).reshape(16, 16))
    image = read_image(tmp_path / "t.png")
    assert (image.shape, len(np.unique(image))) == ((16, 16, 3), 256)


def test_synthetic_scenes_are_seeded_and_hold_small_long_objects():
    first, again, other = (scene(256, 128, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first.image == again.image).all()
    assert (first.image != other.image).any()
    short, long = np.sort(first.xyxy[:, 2:] - first.xyxy[:, :2]).T
    assert len(short) >= 5
    assert (short * long < 32**2).all()
    assert (long > 1.3 * short).all()
