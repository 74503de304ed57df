"""Pieces of text that several kinds of note share."""

from uavbench.config.schema import Inference
from uavbench.report.measurements import Key, Measurements


def slicing_note(settings: Inference) -> str:
    tiles = f"tiles of {settings.slice_size} px that overlap by {settings.slice_overlap:.0%} or more"
    return f" Each image is seen whole and in {tiles}." if settings.slice_size else ""


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def row_label(measured: Measurements, key: Key) -> str:
    label = measured.grid.suite.variants[key[0]].label
    return f"{label} on {measured.grid.cards[key[1]].title}" if len(measured.spec.datasets) > 1 else label
