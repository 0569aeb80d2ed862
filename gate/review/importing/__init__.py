"""`gate import`: the history that madengine and the gate built on it have left."""
