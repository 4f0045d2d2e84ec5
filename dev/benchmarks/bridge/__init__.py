"""The bridge, against loops that users would write by hand."""
