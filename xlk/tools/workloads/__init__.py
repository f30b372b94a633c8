"""Work like that of xlk's users, made in code and with oracles, for timing a device."""
