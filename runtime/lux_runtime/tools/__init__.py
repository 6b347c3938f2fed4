"""What `lux doctor` and `lux verify` run. They are part of the runtime, so that users of a wheel have them too."""
