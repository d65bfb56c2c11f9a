# Make tables and figures of experiment= or of the sweep folder input=.
name: report
