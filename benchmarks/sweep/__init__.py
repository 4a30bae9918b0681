"""The sweep of single functions, dtypes, layouts and ways to call, against eager NumPy."""
