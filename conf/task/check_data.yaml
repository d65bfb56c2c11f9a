# Count the classes, list unreadable files and draw an augmented batch.
name: check_data
