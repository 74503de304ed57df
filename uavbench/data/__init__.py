"""Dataset cards, readers, prepared copies, images and augmentation."""
