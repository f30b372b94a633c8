"""The public array functions: thin wrappers that hand a planner to `apply`."""
