title: Squeeze and excitation at equal parameters
plugins: [squeeze_excite.py]
seeds: [0, 1, 2]
overrides: [data=digits, model=pyramidnet, model.depth=14, model.parameters=6e4]
rows:
  - {name: baseline}
  - {name: se, overrides: [model.unit=se]}
