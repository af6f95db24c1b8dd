"""Event generation with Pythia, and the detector simulations that turn particles into candidates."""
