"""From a file, a folder or another library's object to episodes. ``sources.read`` is the way in."""
