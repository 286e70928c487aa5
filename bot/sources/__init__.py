"""What did upstream say? Each scheduler's vocabulary stops here."""
