"""Scoring of detections against labels."""

COCO_CAP = 500  # detections for each image and class; COCO's own 100 is too few for aerial images
