"""Plain torch modules on feature tensors. Nothing here reads a tensor's values on the host from another device."""
