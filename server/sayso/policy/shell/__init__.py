"""Works out which commands a shell line would run, and what they would act on.

`syntax.py` parses the line into the types of `tree.py`. `line.py` walks that tree, expands each
word, and has `commands.py` fill in a part for each command. The other modules describe programs.
"""
