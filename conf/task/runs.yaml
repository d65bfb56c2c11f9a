# List every run below input=, which is runs/ by default.
name: runs
filter: null  # conditions on columns and keys, as in 'task.filter=status=finished,top1_error<5'; also != <= > >= and *
sort: date    # columns or keys; -top1_error descends
