"""Photos: decoding, folders, duplicates, splits and augmentation."""
