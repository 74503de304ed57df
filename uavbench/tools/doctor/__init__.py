"""`doctor`: finding out whether uavbench works on this machine, and how fast."""
