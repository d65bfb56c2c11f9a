"""task=compare: rows are matched in cost, tuned, and given seeds until each has a verdict."""
