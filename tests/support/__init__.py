"""Factories, assertions and reference implementations shared by test modules."""
