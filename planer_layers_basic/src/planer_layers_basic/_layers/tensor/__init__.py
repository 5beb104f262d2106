"""General operations on arrays: arithmetic, shapes, indexing and reductions."""
