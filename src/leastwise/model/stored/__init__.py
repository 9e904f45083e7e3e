"""The file that `fit.save` writes and `lw.load` reads."""
