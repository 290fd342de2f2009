"""From what a user has to the checked fields of a `Chain`."""
