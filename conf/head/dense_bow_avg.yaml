name: dense_bow_avg
kind: bow
dense: true
pooling: avg
words: 4096
width: 4096
dropout: 0.0
