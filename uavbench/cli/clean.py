"""`clean`."""

from typing import Annotated

import typer


def clean(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
) -> None:
    """List what takes the disk, and remove what can be made again. Weights and results always stay."""
    from rich.filesize import decimal

    from uavbench.report.formats.terminal import show
    from uavbench.report.table import Row, Table
    from uavbench.store.layout import home
    from uavbench.store.weights_folder import weights_root
    from uavbench.tools.clean import bytes_in, holdings, remove

    found = holdings()
    sizes = {holding: bytes_in([holding]) for holding in found}
    total, removable = bytes_in(found), [holding for holding in found if holding.is_removable]
    freed, actions = bytes_in(removable, only_theirs=True), {}
    for holding in removable:
        if dry_run:
            actions[holding] = "would be removed"
        else:
            actions[holding] = "removed" if remove(holding) else "in use"
    if not dry_run:
        freed = total - bytes_in(found)
    rows = [
        Row([holding.name, actions.get(holding, "kept"), holding.reason, decimal(sizes[holding])])
        for holding in sorted(found, key=lambda holding: -sizes[holding])
    ]
    notes = [
        f"{decimal(freed)} of {decimal(total)} {'would be' if dry_run else 'were'} freed. "
        "An image that several datasets share is counted once in these totals.",
        f"Trained weights are in {weights_root()}, and the rest is in {home()}",
    ]
    show(Table("Disk use", ["What", "Action", "Reason", "Size"], rows, 3, notes))
