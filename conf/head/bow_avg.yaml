name: bow_avg
kind: bow
dense: false
pooling: avg
words: 4096
width: 4096
dropout: 0.0
