"""Three whole jobs. ``python -m workflows.examples FOLDER`` copies them there, with made-up data to run them on."""
