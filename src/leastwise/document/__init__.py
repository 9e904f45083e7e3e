"""How results are shown: numbers as text, and one document model with its renderers."""
