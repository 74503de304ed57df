"""Scoring of detections against labels."""
