"""Telling people: a Markdown summary, JUnit XML and messages."""
