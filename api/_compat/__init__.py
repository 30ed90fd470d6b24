"""What lets programs and libraries that were written for MXNet run unchanged."""
