"""The layers around the core, one promise a file. `interpreter.py` is where they meet it."""
