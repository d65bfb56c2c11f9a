# A logistic regression on features that are computed once. Its one epoch only measures the training error.
defaults: [_base, _self_]

name: probe
epochs: 1
lr: 0.0
crop: none
flip: false
freeze: backbone
fit_classifier: true
