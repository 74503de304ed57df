"""A file that lists the cards of a dataset's folds. A table pools their runs into one row."""

from pydantic import Field

from uavbench.config.schema import Settings

MAX_FOLDS = 20


class FoldsFile(Settings):
    """The keys of the file."""

    title: str | None = None
    folds: list[str] = Field(min_length=2, max_length=MAX_FOLDS)  # cards, by their paths from this file
