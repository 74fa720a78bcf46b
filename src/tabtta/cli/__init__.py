"""The tabtta command."""
