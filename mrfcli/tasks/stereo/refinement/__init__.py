"""Refinement of a disparity map: consistency checks, plane fusion, filtering and confidence."""
