"""RT-DETR and CGWT-DETR."""
