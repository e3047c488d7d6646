"""Records what a command did to git's refs, index and stash, and undoes it."""
