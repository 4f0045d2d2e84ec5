"""`make bench`. Every figure is compared with others from the same run."""
