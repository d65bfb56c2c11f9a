name: linear
kind: linear
dropout: 0.0
