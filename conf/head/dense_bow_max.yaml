name: dense_bow_max
kind: bow
dense: true
pooling: max
words: 4096
width: 4096
dropout: 0.0
