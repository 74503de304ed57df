"""Choose how a dataset's images are decoded, and say what that does to them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.cards import Card
from uavbench.data.images import Decoding, read_grey, read_raster
from uavbench.data.names import listed
from uavbench.data.raster import Range, Summary, range_of, suits, summarise
from uavbench.data.windowed import WindowedImage, windowed_if_large
from uavbench.errors import InputError

JPEG_SUFFIXES = (".jpg", ".jpeg")


@dataclass(frozen=True, slots=True)
class Pixels:
    """What decoding an image once has shown."""

    size: tuple[int, int]  # width, height
    is_plain: bool = True  # 8 bits, and the same in every library
    remarks: tuple[str, ...] = ()
    kind: str = "uint8"
    summary: Summary | None = None  # if it has to be stretched


def inspect(path: Path, card: Card) -> Pixels:
    """Decode an image whole, which also shows whether it is damaged."""
    if path.suffix.lower() in JPEG_SUFFIXES and not card.facts.bands:
        height, width = read_grey(path).shape
        return Pixels((width, height))
    if large := windowed_if_large(path, Decoding(bands=card.facts.bands)):
        return _inspect_by_window(large, card)
    raster = read_raster(path, card.facts.bands)
    height, width, _ = raster.values.shape
    if raster.is_deep:
        return Pixels((width, height), False, raster.remarks, raster.values.dtype.name, summarise(raster))
    return Pixels((width, height), raster.is_plain and not card.facts.bands, raster.remarks)


def _inspect_by_window(image: WindowedImage, card: Card) -> Pixels:
    tiff = image.tiff
    if tiff.kind != "uint8":
        return Pixels((tiff.width, tiff.height), False, tiff.remarks, tiff.kind, image.summary)
    are_plain = [tiff.read(window).is_plain for window in image.row_windows()]
    return Pixels((tiff.width, tiff.height), all(are_plain) and not card.facts.bands, tiff.remarks)


def choose_decoding(splits: Mapping[Split, Sequence[Pixels]], card: Card) -> Decoding | None:
    """None if all images are plain. The training images set the ranges, so that test images do not."""
    facts = card.facts
    ranges: dict[str, Range] = {}
    for images in splits.values():  # a later split counts only for a kind of value that the earlier ones lack
        summaries = defaultdict(list)
        for image in images:
            if image.summary is not None and image.kind not in ranges:
                summaries[image.kind].append(image.summary)
        ranges |= {kind: range_of(found) or (0, 1) for kind, found in summaries.items()}
    if facts.pixel_range and not ranges:
        raise InputError(f"{card.path}: pixel_range has no effect, since all images have 8 bits")
    if all(image.is_plain for images in splits.values() for image in images):
        return None
    if facts.pixel_range:
        return Decoding(bands=facts.bands, pixel_range=facts.pixel_range)
    return Decoding(bands=facts.bands, usual_ranges=ranges)


def decoding_notes(split: Split, images: Mapping[str, Pixels], decoding: Decoding | None) -> list[str]:
    """What was stretched or left out of a split's images, which are given by name."""
    stretched, remarked = defaultdict(list), defaultdict(list)
    for name, image in images.items():
        for remark in image.remarks:
            remarked[remark].append(name)
        if decoding and image.summary is not None:
            low, high = decoding.pixel_range or decoding.usual_ranges[image.kind]
            kind = image.kind.replace("uint16", "16-bit").replace("int16", "signed 16-bit")
            if decoding.pixel_range or suits((low, high), image.summary):
                stretched[f"{kind} values from {low:g} to {high:g}, stretched over 0 to 255"].append(name)
            else:
                text = "values unlike the others', so each is stretched over 0 to 255 by its own range"
                remarked[f"{kind} {text}"].append(name)
    notes = [f"{len(names):,} of the {split} images: {text}." for text, names in stretched.items()]
    return notes + [
        f"{len(n):,} of the {split} images: {text} ({listed(n)})." for text, n in remarked.items()
    ]
