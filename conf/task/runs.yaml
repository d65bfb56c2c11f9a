# List every run below input=, which is runs/ by default.
name: runs
filter: null  # conditions on columns or keys, between commas: = != < <= > >=, with * for any text
sort: date    # columns or keys; -top1_error descends
