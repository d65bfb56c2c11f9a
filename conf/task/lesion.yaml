# Delete each residual unit of checkpoint=, or of the runs in input=, in turn, and test.
name: lesion
images: null  # test on this many, spread evenly over the test set; all by default
