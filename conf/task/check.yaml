# Check this installation and machine, and say what to do about each fault.
name: check
