# (1 - weight) × cross-entropy + weight × T² × KL, as in Hinton et al. (2015).
name: distillation
kind: distillation
teacher: null          # any checkpoint= source
teacher_overrides: []  # for weights that do not say which network they are, as in ['model=timm','model.arch=resnet18']
teacher_digest: null   # the teacher's content; training fills it in
weight: 0.9
temperature: 4.0
