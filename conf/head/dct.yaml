name: dct
kind: fc
width: 4096
order: 1  # fc6 is built from the DCT filters with u + v <= order
dropout: 0.0
