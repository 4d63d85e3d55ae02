"""The `.dg` format. docs/formats.md specifies it."""
