"""Rewrites from Graph to Graph, one a file."""
