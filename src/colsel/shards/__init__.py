"""Tall data as blocks of rows, in memory or on a Dask cluster."""
