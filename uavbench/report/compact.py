"""The compact style, in which a table fits one column of a paper."""

from dataclasses import replace

from uavbench.report.table import UNDEFINED, Note, NumberText, Table


def compact(table: Table) -> Table:
    """Return the table with a mark in place of each difference's interval, and with brief notes."""
    rows = [replace(row, cells=[*map(_brief_cell, row.cells)]) for row in table.rows]
    notes = list(dict.fromkeys(filter(None, map(_brief_note, table.notes))))
    table = replace(table, rows=rows, notes=notes, caption=_brief_note(table.caption), is_compact=True)
    dropped = _complete_seed_counts(table)
    if model := _only_model(table):
        table = replace(table, caption=f"{model}; {table.caption}")
        dropped.add(table.headers.index("Model"))
    return _without_columns(table, dropped)


def _brief_cell(cell: str) -> str:
    if not isinstance(cell, NumberText):
        return cell
    return NumberText(cell.value, cell.spread, cell.brief, is_best=cell.is_best)


def _brief_note(note: str) -> str:
    return Note(note.brief, note.topic) if isinstance(note, Note) else note


def _complete_seed_counts(table: Table) -> set[int]:
    """Find the columns that only count the seeds, if none is missing. A note lists the seeds."""
    found = set()
    for index, header in enumerate(table.headers):
        cells = (row.cells[index] for row in table.rows)
        if header in ("Seeds", "Runs") and all(cell.isdecimal() or cell in ("", UNDEFINED) for cell in cells):
            found.add(index)
    return found


def _only_model(table: Table) -> str | None:
    """Find the label that all rows share, as those of a matrix do. Other columns then tell them apart."""
    if "Model" not in table.headers[: table.text_columns] or len(table.rows) < 2:
        return None
    labels = {row.cells[table.headers.index("Model")] for row in table.rows}
    return labels.pop() if len(labels) == 1 else None


def _without_columns(table: Table, dropped: set[int]) -> Table:
    kept = [index for index in range(len(table.headers)) if index not in dropped]
    groups, start = [], 0
    for name, span in table.groups:
        if remaining := sum(start <= index < start + span for index in kept):
            groups.append((name, remaining))
        start += span
    return replace(
        table,
        headers=[table.headers[index] for index in kept],
        rows=[replace(row, cells=[row.cells[index] for index in kept]) for row in table.rows],
        text_columns=sum(index < table.text_columns for index in kept),
        groups=groups,
    )
