"""The built-in networks."""

import pkgutil

from uavbench.catalog import FAMILIES
from uavbench.detector import Detector
from uavbench.schema import ModelSpec


def build_model(spec: ModelSpec, num_classes: int) -> Detector:
    factory = pkgutil.resolve_name(FAMILIES[spec.family].factory)
    return factory(num_classes=num_classes, **spec.args)
