"""Options that several commands share, and the functions that parse their values.

The parameter names of `hnstream serve` are also its TOML keys, so they are public.
"""
