"""Ops that a table defines: reading a contract, checking it, and working it out for a call."""
