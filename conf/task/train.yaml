# Train a network, or fine-tune checkpoint=.
name: train
