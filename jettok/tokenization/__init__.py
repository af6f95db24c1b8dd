"""Jets to token ids and back."""
