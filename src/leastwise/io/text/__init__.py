"""The one rule for text cells, wherever they are held. It looks at a column's distinct cells, and needs no polars."""
