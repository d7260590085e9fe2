"""Support for IPython: its cells, and the objects that it keeps between them."""
