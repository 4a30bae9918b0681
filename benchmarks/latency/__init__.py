"""The waits that fuse adds: import, first calls and recompiles."""
