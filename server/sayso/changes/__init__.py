"""Records what calls changed, judges whether that did harm, and undoes it."""
