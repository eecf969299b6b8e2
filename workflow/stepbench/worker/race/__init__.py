"""Takes the run of a race: the real training, under another seed each time."""
