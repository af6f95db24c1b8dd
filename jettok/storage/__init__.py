"""Jets on disk: shards, manifests and the resumable job runner."""
