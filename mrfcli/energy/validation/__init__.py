"""Conversion of users' arrays to well-formed model arrays, with errors that name the invalid entry."""
