"""Increasing maps that give smoothed predictions their scale back."""
