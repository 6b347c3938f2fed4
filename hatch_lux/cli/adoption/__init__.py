"""What `lux init` does with a project: finds its kernels, tries them, drafts their tables, and edits pyproject.toml."""
