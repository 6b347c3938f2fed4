"""Reading C-like text: files and libraries, tokens, the preprocessor, and the statements of C++."""

GAP = r"(?>(?:[ \t\f\v]+|/\*[^*]{0,200}+\*/)*)"  # Blanks and short comments.
