"""Worker processes contend on real servers under a seeded schedule of faults. See docs/testing.md."""
