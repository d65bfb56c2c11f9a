"""Where each kind of data set keeps its images and labels."""
