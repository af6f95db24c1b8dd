"""What `jettok train` adds to the stock Trainer."""
