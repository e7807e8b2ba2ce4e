"""What puts load on a node: the socket test, the GPU tests and the ranks of collectives.

The login node imports these modules to name their functions, so torch is imported inside functions only.
"""
