"""From what was compiled to the files of the generated package."""
