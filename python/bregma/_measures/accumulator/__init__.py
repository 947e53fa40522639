"""Measures of members that arrive one at a time."""
