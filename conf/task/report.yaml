# Make tables and figures of experiment= or of the sweep folder input=.
name: report
baseline: null  # the row that the others are compared with; the experiment's by default
photographs: false  # whether report.html may show some of your own test images
