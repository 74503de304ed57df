"""Reading training tiles in any order, without decoding a whole image for each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uavbench.data.dataset import Sample
from uavbench.data.images import Image
from uavbench.data.tiles import Tile
from uavbench.data.windowed import WindowedImage, windowed
from uavbench.store.layout import decoded_folder
from uavbench.util.files import atomic_write, require_room, value_digest
from uavbench.util.progress import bar, read_ahead, say

IMAGES_AT_ONCE = 2  # each may take a gigabyte while it is decoded


class TileReader:
    """A tiled TIFF is read where it is. Any other image is decoded once, into a file of plain pixels."""

    def __init__(self, tiles: Sequence[Tile]) -> None:
        self._tiffs: dict[Path, WindowedImage] = {}
        self._copies: dict[Path, Path] = {}
        undecoded = []
        for sample in {tile.path: tile.whole for tile in tiles}.values():
            image = windowed(sample.path, sample.decoding)
            if image and image.tiff.is_tiled:
                image.read((0, 0, 1, 1))  # chooses its range now, and not again in each loader worker
                self._tiffs[sample.path] = image
            else:
                self._copies[sample.path] = _copy_path(sample)
                if not self._copies[sample.path].is_file():
                    undecoded.append(sample)
        if undecoded:
            _write_copies(undecoded)

    def read(self, tile: Tile) -> Image:
        if tile.path in self._tiffs:
            return self._tiffs[tile.path].read(tile.window)
        left, top, right, bottom = tile.window
        pixels = np.memmap(
            self._copies[tile.path], np.uint8, "r", shape=(tile.whole.height, tile.whole.width, 3)
        )
        return np.array(pixels[top:bottom, left:right])


def _copy_path(sample: Sample) -> Path:
    decoding = sample.decoding.changed() if sample.decoding else None
    return decoded_folder() / f"{value_digest([sample.path.name, decoding])}.rgb"  # the name is a digest too


def _write_copies(samples: Sequence[Sample]) -> None:
    folder = decoded_folder()
    folder.mkdir(parents=True, exist_ok=True)
    require_room(folder, sum(3 * sample.width * sample.height for sample in samples), "training on tiles")
    say(f"  decoding {len(samples):,} of the images into {folder}, to read their tiles from there")
    with bar("  images") as advance:
        for done, _ in enumerate(read_ahead(_write_copy, samples, IMAGES_AT_ONCE), 1):
            advance(done, len(samples))


def _write_copy(sample: Sample) -> None:
    image = windowed(sample.path, sample.decoding)
    parts = map(image.read, image.row_windows()) if image else [sample.read()]
    with atomic_write(_copy_path(sample)) as file:
        for pixels in parts:
            file.write(pixels.data)
