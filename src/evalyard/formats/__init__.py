"""Readers for the text, JSON and CSV that users hand us."""
