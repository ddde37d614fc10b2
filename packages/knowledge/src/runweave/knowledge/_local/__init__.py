"""An embedder and a reranker that run in this process."""
