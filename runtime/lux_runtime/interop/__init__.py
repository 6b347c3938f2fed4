"""Other libraries' arrays, streams and textures, in our terms. Nothing here calls a driver."""
