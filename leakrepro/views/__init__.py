"""Views draw results, and run nothing. `content` says what to show, and the other folders draw that."""
