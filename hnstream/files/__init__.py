"""Readers for JSON and CSV files of games or ratings, and formatting of CSV output."""
