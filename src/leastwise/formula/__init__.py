"""The formula language: text in, plain records out. Nothing here sees data or runs code."""
