# Holds out a tenth of the training images, unless there are validation images already.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/loss
  patience: 10    # epochs
  min_delta: 0.0
