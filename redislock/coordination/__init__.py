"""Primitives other than locks: a file for each, over the session and its transport."""
