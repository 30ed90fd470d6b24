"""Making arrays, and moving their elements about."""
