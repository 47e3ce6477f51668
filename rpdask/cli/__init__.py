"""The command line. Heavy libraries are imported inside commands, so that --help is quick."""
