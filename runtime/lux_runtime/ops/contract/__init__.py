"""Reading a contract, checking it against a kernel, and working it out for a call. Nothing here needs a device."""
