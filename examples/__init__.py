"""A recording from elsewhere to try, and how it was made. Not installed."""
