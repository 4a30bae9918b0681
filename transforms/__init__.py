"""Graph-to-graph passes: differentiation and batching."""
