"""Pure functions that decide a call and give the reason. Start reading at `decide.py`."""
