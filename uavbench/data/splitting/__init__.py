"""Dividing labelled images into splits: reading them, grouping them, and sharing out the groups."""
