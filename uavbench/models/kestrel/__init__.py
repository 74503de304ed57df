"""Kestrel, uavbench's own detector for small objects."""
