"""The agent loop. Read loop.py, model_step.py, gate.py and executor.py, in that order."""
