"""Jets to predicted trees, flavour probabilities and truth pT."""
