"""What tabtta asks of a fitted model: its outputs, its inputs and its preprocessing."""
