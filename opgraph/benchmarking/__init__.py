"""Measuring models and kernels, for the commands that print the results."""
