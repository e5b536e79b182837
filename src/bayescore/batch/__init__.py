"""Long fits: with a checkpoint, or on a Dask cluster."""
