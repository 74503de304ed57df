"""Carry out the work that a suite describes."""
