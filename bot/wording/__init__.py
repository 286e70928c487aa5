"""How is it said? The neutral document, and values as words. No code reads these words back."""
