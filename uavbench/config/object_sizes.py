"""The ranges of object size. A size is the square root of a box's area, in the image's own pixels."""

import itertools
from collections.abc import Sequence

LARGEST = 100_000  # as in COCO
# The sizes that each figure covers, from and to. The last three are COCO's.
AP_SIZES = {
    "ap_under_8": (0, 8),
    "ap_8_16": (8, 16),
    "ap_16_32": (16, 32),
    "ap_small": (0, 32),
    "ap_medium": (32, 96),
    "ap_large": (96, LARGEST),
}
# AI-TOD's very tiny, tiny, small and medium. Its scorer gives the last no upper end.
AI_TOD_SIZES = {name: AP_SIZES[name] for name in ("ap_under_8", "ap_8_16", "ap_16_32")}
AI_TOD_SIZES["ap_over_32"] = (32, LARGEST)


def size_label(low: int, high: int) -> str:
    """Name a range, as in `under 8`, `8 to 16` or `over 96`."""
    if high == LARGEST:
        return f"over {low}"
    return f"{low} to {high}" if low else f"under {high}"


def bin_labels(edges: Sequence[int]) -> list[str]:
    """Name the ranges below, between and above the edges."""
    return [size_label(low, high) for low, high in itertools.pairwise([0, *edges, LARGEST])]


# The label of each of the figures that share out all objects between them.
SIZE_BINS = {name: size_label(*ends) for name, ends in AP_SIZES.items() if name != "ap_small"}
