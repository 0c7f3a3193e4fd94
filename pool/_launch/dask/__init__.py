"""Workers as processes on the nodes of a Dask cluster."""
