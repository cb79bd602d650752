"""Seeded campaigns of random graphs and damaged files. tools/sanitize.py runs them."""
