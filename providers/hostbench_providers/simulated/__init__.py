"""Invented clouds and hosts behind the real interfaces. Nothing here touches a network."""
