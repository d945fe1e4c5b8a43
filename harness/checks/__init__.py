"""Checks of the library, most of them on folders of cases."""
