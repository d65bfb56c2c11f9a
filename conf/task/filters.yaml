# Compare the filters of checkpoint= with the steerable and DCT bases.
name: filters
sigmas: [0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0]
