"""Libraries that were written for MXNet. These are collected only when LIBRARY_PYTHONS names two Pythons with them."""

import os

collect_ignore_glob = ["jobs/*"] if os.environ.get("LIBRARY_PYTHONS") else ["*"]
