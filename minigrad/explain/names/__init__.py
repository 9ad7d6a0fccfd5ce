"""What the user calls the values in a graph, read from the source that made them. The other three folders share it."""
