"""Whether a fault that a test found changes the answer."""
