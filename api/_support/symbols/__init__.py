"""What symbols, their files and their operators share."""
