"""The growth of compile time, run time and memory."""
