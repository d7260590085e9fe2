"""What there is to show of a result, as plain text and numbers that any format can draw."""
