"""Localization files, folders and manifests in; samples out. See docs/data.md."""
