"""The routes, one module for each area. They parse, call the Python API and render; the rules are elsewhere.

A name that a user chose may hold slashes, so it is last in a path, or before the verb of a POST, or in the query.
"""
