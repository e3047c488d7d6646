"""Pure functions that decide a call and give the reason."""
