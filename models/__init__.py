"""The demo model's corpus builder and trainer. Not part of the wheel."""
