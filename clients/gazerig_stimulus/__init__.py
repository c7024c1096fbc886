"""Displays and experiments."""
