"""Train, predict, count and time any `Detector`."""
