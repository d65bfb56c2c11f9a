name: standard
kind: standard
