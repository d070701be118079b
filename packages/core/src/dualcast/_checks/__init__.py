"""The checks that a derivative can be trusted: ``strict``, and the search for wrong slopes."""
