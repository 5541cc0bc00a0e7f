"""Writes statuses, pod conditions and Events."""
