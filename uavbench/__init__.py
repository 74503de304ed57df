"""Train, score, profile and compare small-object detectors for drone and satellite images."""
