"""Results made ready for readers: plots, tables and the HTML report."""
