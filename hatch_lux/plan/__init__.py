"""From files and tables to the entry points that will exist, and the compiles that they need."""
