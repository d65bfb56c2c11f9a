name: bow_avg
kind: bow
dense: false  # true leaves out the last pool
pooling: avg  # or max
words: 4096
width: 4096   # of the hidden layers
dropout: 0.0
