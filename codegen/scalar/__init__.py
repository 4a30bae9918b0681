"""The machine code of each scalar op, with NumPy's meaning, at any vector width."""
