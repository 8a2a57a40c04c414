"""Which files DATA stands for, and their labels and groups."""
