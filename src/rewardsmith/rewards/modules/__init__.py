"""One file per reward type. The registry finds each class here that sets `type`."""
