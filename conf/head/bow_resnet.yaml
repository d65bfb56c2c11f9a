name: bow_resnet
kind: bow_resnet
width: 1024
words: 2048
dropout: 0.0
