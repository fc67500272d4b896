"""netCDF and zarr in and out, as the CF conventions describe them."""
