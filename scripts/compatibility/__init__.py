"""Compares today's interfaces with those of earlier releases."""
