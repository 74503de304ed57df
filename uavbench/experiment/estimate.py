"""What a run will take, from the pace that a short trial has shown."""

from dataclasses import dataclass

from uavbench.config.schema import Recipe
from uavbench.experiment.plan import Work

MAX_EPOCHS = 100_000  # as in a recipe


@dataclass(frozen=True)
class Pace:
    """What one model needs on one dataset and device. The parts of training are 0 if it is only scored."""

    start_seconds: float  # to build the model and to decode the training images
    epoch_seconds: float
    validation_seconds: float
    scoring_seconds: float
    host_bytes: int  # at the peak
    gpu_bytes: int | None
    weights_bytes: int
    checkpoint_bytes: int
    predictions_bytes: int

    def seconds(self, epochs: int, validate_every: int, done: int = 0) -> float:
        """Estimate a run's time from the end of epoch `done` until it is scored."""
        total = self.start_seconds + self.scoring_seconds
        if done < epochs:
            validations = (
                (epochs - 1) // validate_every - done // validate_every + 1
            )  # the last is always due
            total += (epochs - done) * self.epoch_seconds + validations * self.validation_seconds
        return total

    def epochs_within(self, seconds: float, recipe: Recipe) -> int:
        """Give the most epochs with which a run ends in time, which is 0 if not even one fits."""
        epochs = 0
        while epochs < MAX_EPOCHS and self.seconds(epochs + 1, recipe.validate_every) <= seconds:
            epochs += 1
        return epochs


@dataclass(frozen=True)
class Estimate:
    """The work that a run has left, with its pace."""

    work: Work
    pace: Pace

    @property
    def seconds(self) -> float:
        run, record = self.work.run, self.work.state.record
        # Each further way of scoring the run, such as a condition, counts as much as the first.
        further = max(0, len(self.work.unscored) - 1) * self.pace.scoring_seconds
        if "train" not in self.work.steps or not run.settings.recipe:
            return self.pace.seconds(0, 1) + further
        can_resume = record and record.recent and not run.lost_checkpoint(record)
        done = record.recent[-1].epoch if record and can_resume else 0
        return (
            self.pace.seconds(run.settings.recipe.epochs, run.settings.recipe.validate_every, done) + further
        )

    @property
    def disk_bytes(self) -> int:
        """What stays on the disk. A checkpoint is there only while its run trains."""
        weights = self.pace.weights_bytes if "train" in self.work.steps else 0
        return weights + max(1, len(self.work.unscored)) * self.pace.predictions_bytes
