"""The asv suite, and the data that it shares with the side-by-side benchmark."""
