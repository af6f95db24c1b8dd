"""Token ids to feature tensors, on the host. The features are sums and masses that the model need not learn."""
