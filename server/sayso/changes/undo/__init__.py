"""Plans and makes an undo, all or nothing. Start with undoer.py."""
