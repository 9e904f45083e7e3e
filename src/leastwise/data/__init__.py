"""Sources of rows: frames in memory, files and Dask."""
