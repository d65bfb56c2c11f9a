"""How a network is trained: losses, augmentations, schedules, optimizers, EMA and SAM."""
