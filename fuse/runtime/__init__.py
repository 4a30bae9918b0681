"""What a compiled call needs while it runs: guards, memory, threads and loaded code."""
