"""What is known about a kernel, as plain immutable values. Nothing here touches a device or runs a compiler."""

VERSION = "0.2.0"
