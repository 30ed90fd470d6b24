"""What the public modules are built on, and programs do not import."""
