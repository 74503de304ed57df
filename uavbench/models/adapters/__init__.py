"""Other projects' detectors behind the `Detector` interface. Each needs its own extra."""
