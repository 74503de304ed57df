"""A run's losses and validation scores as TensorBoard's event files, written while it trains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uavbench.store.records import Epoch


@contextmanager
def epoch_writer(folder: Path | None, history: Sequence[Epoch]) -> Iterator[Callable[[Epoch], None]]:
    """Write the epochs so far, and give a function that adds one. Without a folder, nothing is written."""
    if folder is None:
        yield lambda _: None
        return
    from torch.utils.tensorboard import SummaryWriter  # it needs the extra

    def add(epoch: Epoch) -> None:
        values = {
            "loss/total": sum(epoch.losses.values()),
            "train/lr": epoch.lr,
            "train/seconds": epoch.seconds,
        }
        values |= {f"loss/{term}": value for term, value in epoch.losses.items()}
        if epoch.val_ap is not None and epoch.val_ap50 is not None:
            values |= {"val/AP": 100 * epoch.val_ap, "val/AP50": 100 * epoch.val_ap50}
        for tag, value in values.items():
            writer.add_scalar(tag, value, epoch.epoch)
        writer.flush()

    # The purge hides what was written before a stop, which may go further than the checkpoint does.
    with SummaryWriter(str(folder), purge_step=0) as writer:
        for epoch in history:
            add(epoch)
        yield add
