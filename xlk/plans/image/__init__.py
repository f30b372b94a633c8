"""Plans for `xlk.image`."""
