"""All that runs on a node: Python 3.8 and its standard library, shipped over stdin."""
