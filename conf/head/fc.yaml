name: fc
kind: fc
width: 4096
order: null  # see head=dct
dropout: 0.0
