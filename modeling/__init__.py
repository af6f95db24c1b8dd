"""The encoder-decoder, its features and its generation constraints. Installed as `jettok.modeling`."""
