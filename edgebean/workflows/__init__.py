"""The commands as functions: each opens what it needs, runs its steps and commits once."""
