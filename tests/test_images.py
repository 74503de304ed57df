import io

import cv2
import numpy as np
import pytest
from PIL import Image

from uavbench.data.images import is_plain_jpeg, read_grey, read_image
from uavbench.errors import InputError

SCENE = np.zeros((32, 48, 3), np.uint8)
SCENE[:16, :16], SCENE[16:, 32:] = (200, 40, 40), (40, 90, 220)
RAMP = np.tile(np.arange(256), (20, 1))


def assert_near(image, expected):
    assert image.shape == expected.shape
    assert np.abs(image.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("RGBA", "png"), ("RGBA", "tif"), ("P", "png")]
)
def test_colour_modes(tmp_path, mode, suffix):
    image = Image.fromarray(SCENE).convert(mode, palette=Image.Palette.ADAPTIVE)
    if mode == "RGBA":
        image.putalpha(90)
    image.save(tmp_path / f"a.{suffix}", quality=98) if suffix == "jpg" else image.save(
        tmp_path / f"a.{suffix}"
    )
    assert_near(read_image(tmp_path / f"a.{suffix}"), SCENE)
    assert not is_plain_jpeg(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "jpg"), ("RGB", "png"), ("RGB", "tif"), ("RGBA", "tif")]
)
def test_exif_rotation_is_applied(tmp_path, mode, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = 6
    options = {"quality": 98, "subsampling": 0} if suffix == "jpg" else {}
    Image.fromarray(np.rot90(SCENE)).convert(mode).save(path, exif=exif, **options)
    assert_near(read_image(path), SCENE)
    assert_near(read_grey(path), cv2.cvtColor(SCENE, cv2.COLOR_RGB2GRAY))
    assert not is_plain_jpeg(path)


@pytest.mark.parametrize(
    ("pixels", "suffix", "stray"),
    [
        ((7000 + 4 * RAMP).astype(np.uint16), ".png", 65535),
        ((7000 + 4 * RAMP).astype(np.uint16), ".tif", 0),
        ((RAMP / 10 - 5).astype(np.float32), ".tif", -9999),
    ],
)
def test_thermal_contrast_is_kept_despite_dead_pixels_and_borders(tmp_path, pixels, suffix, stray):
    pixels = pixels.copy()
    pixels[:4], pixels[8, 100] = stray, 30_000
    cv2.imwrite(tmp_path / f"a{suffix}", pixels)
    image = read_image(tmp_path / f"a{suffix}")
    assert (
        np.abs(image[10:] - 0.75 * RAMP[10:, :, None]).max() <= 0.5
    )  # the top quarter parts it from hot pixels
    assert image[8, 100].tolist() == [255] * 3


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGB", "PNG"), ("RGBA", "TIFF")])
@pytest.mark.parametrize("read", [read_image, read_grey])
def test_a_truncated_image_is_refused(tmp_path, mode, kind, read):
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).convert(mode).save(
        whole, kind
    )
    (tmp_path / "a").write_bytes(whole.getvalue()[:-900])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "a")
