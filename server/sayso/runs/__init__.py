"""The loop, the gate, approvals and dispatch."""
