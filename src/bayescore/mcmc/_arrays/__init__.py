"""Formulas on flat arrays, what can be read off them, and their translation for the machine."""
