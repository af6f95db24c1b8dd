"""Files to `Events`. A reader only reads: it finds no jets and builds no trees. `formats.FORMATS` lists the readers."""
