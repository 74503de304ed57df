"""YOLOv13 and WaveUAV-YOLO."""
