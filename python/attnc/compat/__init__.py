"""Other systems' attention calls, with their arguments, layouts and defaults: one module for each.

An argument that changes the result is honoured or refused. K and V are never copied.
"""
