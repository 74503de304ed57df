"""Asks a device what a plan needs to know of it."""

from uavbench.config.schema import Precision
from uavbench.experiment.profile_plan import Machine


def describe(name: str, precision: Precision) -> Machine:
    """Say what the device offers. The command names this function, so torch is imported only inside it."""
    from uavbench.engine import backends
    from uavbench.engine.devices import choose_device, environment

    device = choose_device(name)
    return Machine(
        identity=environment(device).machine(),
        backends=backends.available(device, precision),
        candidates=backends.candidates(device, precision),
        runtimes=backends.runtimes_for(device),
    )
