# Draw width against depth for the three growth rules. Reads no data.
name: widths
