# What one process can do to the others of its fabric.
