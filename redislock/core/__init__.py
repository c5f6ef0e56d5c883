"""Every decision, and no I/O. docs/architecture.md follows one lock through these modules."""
