"""How figures from publications are marked as not ours."""

from uavbench.config.tables import Quote, TableSpec


def _sources(spec: TableSpec) -> list[str]:
    return list(dict.fromkeys(quote.source for quote in spec.reported))


def quoted_label(label: str, quote: Quote, spec: TableSpec) -> str:
    """Return the label of a quoted row, with the number of its source."""
    return f"{label} (quoted, {_sources(spec).index(quote.source) + 1})"


def source_notes(spec: TableSpec) -> list[str]:
    """Return a note for each source, in the order of their numbers."""
    return [
        f"Quoted, {number}: {source}. Not measured here." for number, source in enumerate(_sources(spec), 1)
    ]
