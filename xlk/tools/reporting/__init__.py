"""`xlk report`: the values and the speed of each device, in one file for a bug report."""
