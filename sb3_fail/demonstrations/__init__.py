"""Recordings of an expert's observations: loading, checking, recording and saving them."""

from sb3_fail.demonstrations.container import Demonstrations

__all__ = ["Demonstrations"]
